"""The rules for clusterers and the anomaly detector."""
