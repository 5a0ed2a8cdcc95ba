"""Mining methods, a folder for each family."""
