"""The state of learners."""

FLOWS = {}

IDLE = {}
