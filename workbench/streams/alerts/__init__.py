"""The alert box, and its ways of reaching people."""
