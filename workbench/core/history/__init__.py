"""A stream's past on disk, after section 4 of the disk-aware paper."""
