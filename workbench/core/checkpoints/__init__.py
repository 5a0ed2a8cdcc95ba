"""Saving a consistent cut of a run, and going on from one."""
