"""The rules for histograms and counts over windows."""
