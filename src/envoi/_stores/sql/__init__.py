"""One store for every SQL database. What differs between them is in the packages `sqlite` and `postgres`."""
