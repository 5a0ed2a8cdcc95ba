"""The rules for classifiers and regression."""

from workbench.core.checkpoints.format1.rules import CLASSES, copied

copied(CLASSES, "models.identifiers:Identifiers", "identifiers", "_rows _is_done")
