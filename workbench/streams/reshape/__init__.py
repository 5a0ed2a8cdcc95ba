"""Boxes that change which rows and columns a stream has."""
