"""Reading files, folders and pipes."""
