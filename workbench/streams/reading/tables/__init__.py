"""From cells to typed rows: where a table starts and ends, its names, and what is rejected."""
