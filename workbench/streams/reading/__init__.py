"""From bytes and cells to typed rows, for files and feeds alike."""
