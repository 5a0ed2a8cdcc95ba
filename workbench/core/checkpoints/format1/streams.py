"""The rules for the boxes that generate, reshape, combine, query and match rows."""
