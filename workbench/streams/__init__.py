"""Boxes that read, generate, reshape and write rows."""
