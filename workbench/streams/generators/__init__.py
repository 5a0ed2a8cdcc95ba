"""Seeded sources. Each row depends only on the seed and its position."""
