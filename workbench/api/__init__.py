"""Building, feeding and running flows from Python."""
