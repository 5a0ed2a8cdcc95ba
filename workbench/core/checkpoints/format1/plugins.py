"""The rules for plug-ins."""
