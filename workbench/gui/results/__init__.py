"""Results and charts, with a pane for each kind of view."""
