"""Hoeffding trees: plain, adaptive, and in an adaptive random forest."""
