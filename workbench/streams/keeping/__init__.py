"""The history box."""
