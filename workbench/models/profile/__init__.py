"""Describing each column of a stream, and finding what would mislead a model."""
