"""The state that many boxes share."""

FLOWS = {}

IDLE = {}
