"""Users' own boxes: the classes that they write, and how these are found, run and made to look like any other box."""
