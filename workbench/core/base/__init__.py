"""What every other layer may use: errors, figures in words, files, kernels and declared state."""
