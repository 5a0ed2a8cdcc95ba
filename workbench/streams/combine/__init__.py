"""Boxes that put rows together: in groups, in pairs, and in order of time."""
