"""Histograms of a column, and counts over a window."""
