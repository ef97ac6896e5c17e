"""Where task logs are kept. A store moves bytes and guards writes; it does not read what it keeps."""
