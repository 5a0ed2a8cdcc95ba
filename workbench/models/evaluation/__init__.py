"""The parts of the evaluate box that belong to no one family of models."""
