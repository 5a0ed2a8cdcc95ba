"""The state of histograms."""

FLOWS = {}

IDLE = {}
