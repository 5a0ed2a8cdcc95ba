"""The state of readers and writers."""

FLOWS = {}

IDLE = {}
