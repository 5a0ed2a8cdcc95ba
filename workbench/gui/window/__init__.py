"""The main window, its menus, and the tabs that put the other packages together."""
