"""What the window keeps on this machine between starts."""
