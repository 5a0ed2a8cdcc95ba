"""Association rules: finding them, pruning them, and telling which are news."""
