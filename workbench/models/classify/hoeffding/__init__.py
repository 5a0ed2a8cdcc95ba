"""Hoeffding trees, alone and as an adaptive forest."""
