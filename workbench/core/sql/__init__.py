"""SQL expressions on batches, and the syntax of row patterns."""
