"""The clustering methods, and what they are made of. They take points, and know nothing of boxes."""
