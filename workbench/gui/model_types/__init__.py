"""Making model types of boxes on the canvas, and opening them."""
