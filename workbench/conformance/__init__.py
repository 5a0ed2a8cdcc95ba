"""What every box promises, as checks. They run on the built-in boxes in our tests, and on users' through check_box."""
