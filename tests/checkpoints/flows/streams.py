"""The state of the boxes that reshape, combine and generate streams."""

FLOWS = {}

IDLE = {}
