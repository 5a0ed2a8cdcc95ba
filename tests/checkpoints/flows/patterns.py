"""The state of patterns and rules."""

FLOWS = {}

IDLE = {}
