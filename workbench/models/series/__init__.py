"""Boxes that follow series over time: incidents, changes and forecasts."""
