"""Answering a query over a window that slides."""

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import load_kernels
from workbench.models.patterns import counting, recount
from workbench.models.patterns.answers import Answer, Search, at_once, finished, with_accepted
from workbench.models.patterns.baskets import Baskets
from workbench.models.patterns.lattice import Lattice
from workbench.models.patterns.query import Terms
from workbench.models.patterns.window_index import WindowIndex


class Sliding:
    """It carries a lattice from one window to the next, and mines from scratch what a lattice cannot hold."""

    def __init__(self, window: int | None, *, is_open_ended: bool) -> None:
        load_kernels(recount.__name__, counting.__name__, Lattice.__module__, WindowIndex.__module__)
        self.baskets = Baskets(is_open_ended=is_open_ended)
        self._window, self._search = window, Search()
        self._lattice: Lattice | None = None

    @property
    def nbytes(self) -> int:
        return self.baskets.nbytes + (self._lattice.nbytes if self._lattice else 0)

    def add(self, baskets: pa.ListArray) -> None:
        evicted = self.baskets.evicted
        self.baskets.add(baskets)
        if self.baskets.evicted > evicted:
            self._lattice = None

    def mine(self, first: int, stop: int, terms: Terms) -> Answer:
        if self._lattice is None or self._lattice.terms != terms:
            self._lattice = Lattice(self.baskets, terms, self._window)
        lattice = self._lattice

        def with_least(least: int) -> Answer:
            found = lattice.mine(first, stop, least) or recount.frequent(self.baskets, first, stop, least, terms)
            return Answer.exact(*found)

        found = finished(self._search.answer(terms, stop - first, lambda least: at_once(with_least(least))))
        self.baskets.forget(first)
        return with_accepted(found, recount.accepted(self.baskets, first, stop, terms))

    def skip_to(self, first: int) -> None:
        """Move the window without mining it."""
        self._lattice = None
        self.baskets.forget(first)

    def highest_count(self) -> int:
        assert self._lattice is not None
        left_out = self.baskets.codes_of(self._lattice.terms.left_out)
        return int(np.delete(self._lattice.index.item_counts, left_out[left_out >= 0]).max(initial=0))
