"""Compiling kernels before a run needs them, in other processes."""
