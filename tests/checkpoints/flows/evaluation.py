"""The state of evaluation."""

FLOWS = {}

IDLE = {}
