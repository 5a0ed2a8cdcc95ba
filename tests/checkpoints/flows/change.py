"""The state of detectors of change."""

FLOWS = {}

IDLE = {}
