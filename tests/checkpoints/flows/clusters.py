"""The state of clusterers and anomaly detectors."""

FLOWS = {}

IDLE = {}
