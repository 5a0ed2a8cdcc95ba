"""Histograms, changes and anomalies."""
