"""The rules for classifiers and regression."""
