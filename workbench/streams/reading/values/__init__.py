"""What a cell means: numbers, dates, missing values, and the type of a column."""
