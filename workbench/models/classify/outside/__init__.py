"""Estimators of other libraries, as boxes and as members of ensembles."""
