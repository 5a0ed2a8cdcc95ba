"""Batches of rows, and the tools that boxes use on them: windows, codes, keys and random draws."""
