"""Running a flow from the window, and steering it while it runs."""
