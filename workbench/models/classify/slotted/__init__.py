"""Learners that keep the models of many keys in one set of arrays, and give each what it would get alone."""
