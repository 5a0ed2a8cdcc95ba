"""The rules for evaluate and its scorers."""

from workbench.core.checkpoints.format1.rules import CLASSES, copied

copied(CLASSES, "models.evaluation.auc:Auc", "auc", "_overall _classes _margins _labels")
copied(CLASSES, "models.evaluation.auc:_Pairs", "auc pairs", "bins rows wins")
