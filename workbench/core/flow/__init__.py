"""A flow as data: its file, its compiled plan, and what an edit changes."""
