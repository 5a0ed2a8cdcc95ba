"""What the evaluate box needs from each family of models."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from workbench.core.batch import Batch, Stream
from workbench.core.box import Batches
from workbench.core.columns import text_scalar
from workbench.core.kernels import Floats2
from workbench.core.params import Params, param, slide_param, window_param
from workbench.core.views import View
from workbench.core.windows import Extent, Spans, Windows


class EvaluateParams(Params):
    window: Extent | None = window_param(
        1000, "How many recent rows each score covers. Itemsets use the miner's window."
    )
    slide: Extent | None = slide_param(
        None,
        "How often to score. By default, a tenth of a window of rows for predictions, about every tenth report for "
        "itemsets (each one, just after a change), and otherwise the window.",
        null="automatic",
    )
    target: str | None = param(
        None, "For clusters, the column with each row's true group.", null="the last text column, if any", role="column"
    )


class Scorer:
    """Turns a model's results into a line of `measures` for each window, of which `charted` are drawn."""

    windows: Windows | None = None

    def __init__(self, model: str, measures: Sequence[str], charted: Sequence[str], bounds: Sequence[pa.Field]) -> None:
        self.charted = tuple(charted)
        self.schema = pa.schema([("model", pa.string()), *((name, pa.float64()) for name in measures), *bounds])
        self.extra_inputs: dict[str, str] = {}
        self._model = model

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def held_from(self) -> int | None:
        raise NotImplementedError

    def open(self) -> None:
        """Load kernels."""

    def retune(self, stream: Stream) -> None:
        """The model's output, as it is after an edit."""

    def add(self, arrived: Batches) -> Iterable[Batch]:
        """A list is one step's work. An iterator does a step's work for each batch that it yields."""
        raise NotImplementedError

    def finish(self) -> Iterable[Batch]:
        raise NotImplementedError

    def summary(self) -> str:
        raise NotImplementedError

    def views(self) -> list[View]:
        return []

    def report(self, spans: Spans, scores: Floats2) -> Batch:
        """NaN marks a score that is not defined, and is written as null."""
        columns = [
            pa.repeat(text_scalar(self._model), len(spans)),
            *(pa.array(column, from_pandas=True) for column in scores.T),
        ]
        return spans.report(self.schema, columns, 1)


def percent(share: float) -> str:
    return "not defined" if share != share else f"{share:.2%}"
