"""Each format of text, and telling which one some text is in."""
