"""The canvas, and what stands on it."""
