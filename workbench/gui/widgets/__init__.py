"""The theme, dialogs and widgets that the other packages share."""
