"""Telling a difference from sampling error. Scores are in standard deviations: a score squared is a chi-square."""

from statistics import NormalDist

import numpy as np

from workbench.core.base.kernels import Floats


def critical_score(significance: float) -> float:
    """Chance gives a score this far from 0, on either side, with that probability."""
    return -NormalDist().inv_cdf(max(significance / 2, 1e-300))


def contrast(hits: Floats, tries: Floats | float, other_hits: Floats, other_tries: Floats | float) -> Floats:
    """How far one share is above another, by Pearson's test of their 2 × 2 table. 0 if a row or column is empty."""
    total, all_hits = tries + other_tries, hits + other_hits
    spread = tries * other_tries * all_hits * (total - all_hits) / total
    gap = hits * other_tries - other_hits * tries
    return np.divide(gap, np.sqrt(np.maximum(spread, 0)), out=np.zeros(len(gap)), where=spread > 0)


def excess(hits: Floats, tries: Floats | float, threshold: Floats | float) -> Floats:
    """How far a share is above a threshold. None can be above 1, and every one is far above 0."""
    expected = tries * np.minimum(threshold, 1.0)
    return (hits - expected) / np.sqrt(np.maximum(expected * (1 - expected / tries), 1e-9))
