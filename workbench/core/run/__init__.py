"""A run on its own thread: commands in, snapshots out."""
