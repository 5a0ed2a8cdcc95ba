"""The rules for change detectors."""
