"""Answering a query over a window that slides."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.patterns import counting, recount
from workbench.models.patterns.answers import (
    SAMPLE_BASKETS,
    FoundSets,
    MiningMethod,
    TopSearch,
    Work,
    at_once,
    with_accepted,
)
from workbench.models.patterns.baskets import BasketTail, CodedBaskets
from workbench.models.patterns.lattice import Lattice
from workbench.models.patterns.query import MiningTerms
from workbench.models.patterns.window_index import WindowIndex


@stateful("sliding miner")
class SlidingMiner(MiningMethod):
    """SWIM. It carries a lattice from one window to the next, and mines from scratch what a lattice cannot hold.

    The lattice follows from the baskets, so after a restore it is built again for the next window.
    """

    baskets: Annotated[BasketTail, Field("baskets")]
    _search: Annotated[TopSearch, Field("search")]
    _words: Annotated[int, Field("words", least=1, most=MAX_WINDOW)]
    """The width of the lattice's bitsets. It limits how many items they can index, and so decides the order of sets."""
    _lattice: Annotated[Lattice | None, UNSAVED]

    def __init__(self, window: int | None, *, is_open_ended: bool) -> None:
        load_kernels(recount.__name__, counting.__name__, Lattice.__module__, WindowIndex.__module__)
        self.baskets = BasketTail(is_open_ended=is_open_ended)
        self._window, self._search = window, TopSearch()
        self._drop_lattice()

    @property
    def nbytes(self) -> int:
        return self.baskets.nbytes + (self._lattice.nbytes if self._lattice else 0)

    @property
    def held(self) -> range:
        return self.baskets.held

    def add(self, baskets: pa.ListArray) -> None:
        evicted = self.baskets.evicted
        self.baskets.add(baskets)
        if self.baskets.evicted > evicted:
            self._drop_lattice()

    def mine(self, first: int, stop: int, terms: MiningTerms) -> Work[FoundSets]:
        if self._lattice is not None and self._lattice.terms != terms:
            self._drop_lattice()
        lattice = self._lattice = self._lattice or Lattice(self.baskets, terms, self._window, self._words)

        def with_least(least: int) -> Work[FoundSets]:
            try:
                found = lattice.mine(first, stop, least) or recount.frequent(self.baskets, first, stop, least, terms)
            finally:
                self._words = lattice.index.bits.shape[1]
            return at_once(FoundSets.exact(*found))

        found = yield from self._search.answer(terms, stop - first, with_least)
        self.baskets.forget(first)
        return with_accepted(found, recount.accepted(self.baskets, first, stop, terms))

    def sample(self, first: int, stop: int, terms: MiningTerms) -> CodedBaskets:
        kinds = len(self.baskets.names)
        codes = np.setdiff1d(np.arange(kinds), self.baskets.codes_of(terms.left_out))
        return recount.only(self.baskets.between(max(first, stop - SAMPLE_BASKETS), stop), codes, kinds)

    def count(self, first: int, stop: int, sets: pa.ListArray) -> Work[Ints]:
        return at_once(recount.counts_of(self.baskets, first, stop, sets))

    def skip_to(self, first: int) -> None:
        """Move the window without mining it."""
        self._drop_lattice()
        self.baskets.forget(first)

    def highest_count(self, stop: int, terms: MiningTerms) -> int:
        assert self._lattice is not None
        left_out = self.baskets.codes_of(terms.left_out)
        return int(np.delete(self._lattice.index.item_counts, left_out[left_out >= 0]).max(initial=0))

    def _drop_lattice(self) -> None:
        self._lattice, self._words = None, 1
