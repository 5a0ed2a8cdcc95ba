"""The rules for miners, rules and histories."""
