"""Where the boxes of a flow stand in a picture of it."""
