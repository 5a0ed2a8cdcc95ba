"""The chart box."""
