"""The rules for the evaluate box."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(CLASSES, "models.cluster.scores:ClusterScorer", "cluster scorer", "_windows _points _clusters _labels _latest")
copied(CLASSES, "models.evaluation.auc:Auc", "auc", "_overall _classes _margins _labels")
copied(CLASSES, "models.evaluation.auc:_Pairs", "auc pairs", "bins rows wins")
copied(CLASSES, "models.evaluation.turns:Turns", "report order", "reached")


@rule(CLASSES, "models.evaluation.regression:RegressionScorer")
def _regression(old: Old) -> Sections:
    attributes = "_windows _lines _sums _past _pivot _unpredicted"
    return section("regression scorer", old, attributes, latest_rmse=old._latest[1])


@rule(BOXES, "evaluate")
def _evaluate(old: Old) -> Sections:
    board = section("scoreboard", histories=list(old._board._history.values()))
    return section("evaluate", old, "_scorers", board=board, report_order=old._turns)
