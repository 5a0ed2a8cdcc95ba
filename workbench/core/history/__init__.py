"""Rows on disk: queues that spill, and a stream's past, after section 4 of the disk-aware paper."""
