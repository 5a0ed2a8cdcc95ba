"""What read_file and the feeds share: origins, waiting for live text, numbering rows, and resuming."""
