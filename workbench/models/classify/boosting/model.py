"""Boosted trees on encoded rows: the features that their columns make, the fit, and its answers.

A number is one feature. A column of categories is two: the mean target of the row's category, and which it is.
There is a sum of trees for each *output*: the number, the second of two classes, or each of more against the rest.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Ints2, kernel, load_kernels
from workbench.core.base.state import Field, insist, record
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.boosting import growth
from workbench.models.classify.boosting.growth import CHILD, FEATURE, Binned
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict
from workbench.models.classify.wild_values import wild_among

_BINS, _LEAST_ROWS, _PRIOR_ROWS = 127, 20, 0.1


@record("boosted trees")
class BoostedModel(NamedTuple):
    classes: Annotated[Codes, Field("classes", shape=(None,), below="known classes")]
    """Those that it was fitted on."""
    starts: Annotated[Floats, Field("starts", shape=("outputs",), least=-1e150, most=1e150)]
    roots: Annotated[Codes2, Field("roots", shape=("outputs", None))]
    links: Annotated[Codes2, Field("links", shape=("nodes", 3))]
    values: Annotated[Floats, Field("values", shape=("nodes",), least=-1e150, most=1e150)]
    codes: Annotated[Codes, Field("codes", shape=("levels",), least=MISSING, below="known categories")]
    """The categories that it was fitted on. A category's *level* is its place here."""
    means: Annotated[Floats2, Field("means", shape=("outputs", "levels"))]
    gains: Annotated[Floats, Field("gains", shape=("columns",), least=0)]
    """What the splits on each column have gained, numbers first."""

    def check(self, encoder: Encoder) -> None:
        links, nodes = self.links, len(self.links)
        is_branch = links[:, CHILD] > 0
        insist(~is_branch | ((links[:, CHILD] > np.arange(nodes)) & (links[:, CHILD] < nodes - 1)), "links")
        insist(links[is_branch, FEATURE] < len(encoder.columns) + len(encoder.category_columns), "links")
        insist(self.roots < nodes, "roots")
        insist(
            len(self.starts) <= 1 if encoder.is_numeric else len(self.starts) == len(_scored(self.classes)), "starts"
        )

    def predictor(self, encoder: Encoder) -> Predict:
        self.check(encoder)
        load_kernels(growth.__name__)
        return lambda ask: self.answer(encoder, ask)

    def answer(self, encoder: Encoder, ask: Examples) -> Floats2:
        out, scores = encoder.no_answers(len(ask)), np.repeat(self.starts[:, None], len(ask), axis=1)
        level_of = np.full(len(encoder.categories) + 1, MISSING)
        level_of[self.codes] = np.arange(len(self.codes))
        levels = np.where(ask.categories < 0, MISSING, level_of[ask.categories])
        for roots, means, score in zip(self.roots, self.means, scores, strict=True):
            features = _features(encoder, ask, np.append(means, np.nan)[levels], levels)
            growth.add_leaves(self.links, self.values, roots, features, score)
        if encoder.is_numeric:
            return scores.T if len(scores) else out
        if len(self.classes) < 2:
            out[:, self.classes] = 1
            return out
        chances = 1 / (1 + np.exp(np.clip(np.vstack([scores, -scores]) if len(scores) == 1 else -scores, -700, 700)))
        out[:, self.classes] = (chances / np.cumsum(chances, axis=0)[-1]).T  # `sum` adds one row up in another order
        return out


def fitted(encoder: Encoder, rows: Examples, trees: int, leaves: int, rate: float) -> BoostedModel:
    """The rows all have labels, and there may be none."""
    if encoder.is_numeric:
        rows = rows.take(np.flatnonzero(~wild_among(rows.numbers[:, -1])))
    classes = np.unique(rows.labels[:0] if encoder.is_numeric else rows.labels)
    targets = (
        [rows.numbers[:, -1]] if encoder.is_numeric and len(rows) else [rows.labels == it for it in _scored(classes)]
    )
    codes = np.unique(rows.categories[rows.categories >= 0])
    levels = np.where(rows.categories < 0, MISSING, np.searchsorted(codes, rows.categories))
    starts, means = np.zeros(len(targets)), np.zeros((len(targets), len(codes)))
    roots, columns = np.zeros((len(targets), trees if encoder.columns else 0), np.int32), len(encoder.columns)
    links, values, gains = [np.zeros((0, 3), np.int32)], [np.zeros(0)], np.zeros(columns + levels.shape[1])
    least = int(np.clip(len(rows) // 50, 1, _LEAST_ROWS))
    for output, target in enumerate(it.astype(np.float64) for it in targets):
        mean = float(target.mean())
        starts[output] = mean if encoder.is_numeric else np.log(mean / (1 - mean))
        if not roots.size:
            continue
        features = _features(encoder, rows, _earlier_means(levels, target, mean, means[output]), levels)
        binned, cuts = _binned(features, columns)
        new, value = np.zeros((trees * (2 * leaves - 1), 3), np.int32), np.zeros(trees * (2 * leaves - 1))
        scores, grown = np.full(len(rows), starts[output]), (new, value, roots[output])
        used = growth.boost(binned, target, scores, not encoder.is_numeric, rate, least, grown, gains)
        branches, before = np.flatnonzero(new[:, CHILD]), sum(map(len, links))
        value[branches] = cuts[binned.offsets[new[branches, FEATURE]] + value[branches].astype(np.int64)]
        new[branches, CHILD] += before
        roots[output] += before
        links.append(new[:used])
        values.append(value[:used])
    gains[len(encoder.number_columns) : columns] += gains[columns:]
    return BoostedModel(classes, starts, roots, np.vstack(links), np.hstack(values), codes, means, gains[:columns])


def _scored(classes: Codes) -> Codes:
    return classes if len(classes) > 2 else classes[1:]


def _features(encoder: Encoder, rows: Examples, means: Floats2, levels: Ints2) -> Floats2:
    numbers = rows.numbers[:, : len(encoder.number_columns)]
    return np.ascontiguousarray(np.hstack([numbers, means, np.where(levels < 0, np.nan, levels)]))


@kernel
def _earlier_means(levels: Ints2, target: Floats, prior: float, means: Floats) -> Floats2:
    """The mean target of the earlier rows of each row's categories, as in CatBoost: its own would give it away.

    `means` gets that of all the rows of each level.
    """
    out, counts = np.empty(levels.shape), np.zeros(len(means))
    means.fill(prior)
    for row in range(len(levels)):
        for column in range(levels.shape[1]):
            level = levels[row, column]
            out[row, column] = means[level] if level >= 0 and counts[level] else np.nan
            if level >= 0:
                counts[level] += 1
                means[level] += (target[row] - means[level]) / (counts[level] + _PRIOR_ROWS)
    return out


def _binned(features: Floats2, first_unordered: int) -> tuple[Binned, Floats]:
    """Also the value at which each bin is cut. Bins hold equal shares of the rows, or one of the commonest levels."""
    bins, cuts = np.zeros(features.shape, np.uint8), []
    for feature, column in enumerate(features.T):
        is_known = ~np.isnan(column)
        distinct, places, counts = np.unique(column[is_known], return_inverse=True, return_counts=True)
        if feature >= first_unordered:
            kept, bin_of = np.sort(np.argsort(-counts, kind="stable")[:_BINS]), np.zeros(len(distinct), np.int64)
            bin_of[kept] = 1 + np.arange(len(kept))
            cuts.append(np.r_[0.0, distinct[kept]])
        else:
            lasts = np.arange(len(distinct) - 1)
            if len(distinct) > _BINS:
                shares = np.searchsorted(np.cumsum(counts), np.arange(1, _BINS) * len(places) / _BINS)
                lasts = np.unique(np.minimum(shares, len(distinct) - 2))
            bin_of, halfway = 1 + np.searchsorted(lasts, np.arange(len(distinct))), distinct[lasts] / 2
            halfway += distinct[lasts + 1] / 2
            cuts.append(np.r_[-1e150, np.where(halfway < distinct[lasts + 1], halfway, distinct[lasts]), 1e150])
        bins[is_known, feature] = bin_of[places]
    return Binned(bins, np.cumsum([0, *map(len, cuts)]), first_unordered), np.concatenate(cuts)
