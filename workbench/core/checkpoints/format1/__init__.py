"""The migration from checkpoint format 1, which stored each box's attributes under their Python names.

It turns a state into format 2, with every tag at version 1, and imports no box. The class paths and attribute names in
it are data: they are those of format 1 for good, whatever the code calls things now. Later versions of a tag are
reached by its own `upgrade`, so nothing here changes when a box does.
"""
