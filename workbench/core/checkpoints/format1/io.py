"""The rules for sources and writers of files and feeds."""
