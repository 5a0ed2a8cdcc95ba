"""Continuous queries, and aggregates and model types that are written in SQL."""
