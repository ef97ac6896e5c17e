"""The web console: one page, and the calls that it makes through a Client."""
