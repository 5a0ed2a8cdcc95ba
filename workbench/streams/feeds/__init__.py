"""Reading and writing over the network."""
