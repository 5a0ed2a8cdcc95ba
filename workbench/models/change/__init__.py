"""Changes in a column, or in a model's errors."""
