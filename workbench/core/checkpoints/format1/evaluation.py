"""The rules for evaluate and its scorers."""
