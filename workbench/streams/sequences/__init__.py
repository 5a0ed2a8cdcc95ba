"""Patterns in the order of rows."""
