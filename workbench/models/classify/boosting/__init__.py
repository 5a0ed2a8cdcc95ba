"""Gradient-boosted trees over a window."""
