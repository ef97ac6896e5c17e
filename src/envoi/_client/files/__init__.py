"""Large files in the client. `manager.FileManager` is the way in, to `uploads` and `downloads`."""
