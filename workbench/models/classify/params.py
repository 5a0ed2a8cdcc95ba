"""The parameters that all learner boxes have."""

from typing import Any, Literal

from workbench.core.box.by import ByParams
from workbench.core.box.carry import carry_param
from workbench.core.box.params import param, quiet_param, weight_param
from workbench.core.rows.windows import MAX_WINDOW, Extent

USUAL_FALSE_ALARMS = 0.01


def positive_param(help: str, null: str) -> Any:
    return param(None, help, null=null, live=True)


def false_alarms_param(null: str) -> Any:
    help = "The share of the other rows that may be taken for the positive class."
    return param(None, help, above=0, most=1, null=null, live=True)


class PredictorParams(ByParams):
    target: str | None = param(None, "The column to predict.", null="the last", role="column")
    columns: list[str] | None = param(None, "The columns to predict from.", null="all", role="column")
    ignore: list[str] = param([], "Columns to leave out.", role="column")
    carry: list[str] = carry_param()
    positive: str | int | float | bool | None = positive_param(
        "A rare class, to predict as often as false_alarms allows.", "predict the likeliest class"
    )
    false_alarms: float | None = false_alarms_param(f"{USUAL_FALSE_ALARMS}, if positive is set")
    screen: bool = param(
        True,
        "Leave out identifiers that columns does not name, take free text as words, and draw in wild values.",
        rare=True,
    )
    rank_certain: bool = param(
        True, "Move a confidence by up to 1e-10, so that those which would round to 1 keep their order.", rare=True
    )
    order: Literal["row", "learn_first", "arrival"] | None = param(
        None,
        "How rows of learn and classify take turns. By default, a learn stream that ends is read first if classify has "
        "another source or is the other side of a split, and live streams of two sources go by arrival. Otherwise they "
        "go by row, classify first on a tie.",
        null="automatic",
    )
    wait_for_quiet: bool = quiet_param()
    shuffle_training: bool = param(
        True, "Shuffle a learn stream that is read first, unless a window is set, as it may be sorted.", rare=True
    )
    save: str | None = param(
        None,
        "A file to save the model in at the end and at each checkpoint, for a saved_model box.",
        null="none",
        role="output file",
        holds="model",
    )
    reset_on: Literal["adwin", "cusum", "two_windows"] | None = param(
        None, "Start afresh when this detector finds that the model's errors have risen.", null="never", rare=True
    )
    delay: Extent | None = param(
        None,
        "How long after a row is predicted its label may be learnt.",
        unit="rows",
        least=1,
        most=MAX_WINDOW,
        null="at once",
        or_duration=True,
        rare=True,
    )
    key: list[str] = param(
        [], "With labels wired: the columns that match a label to its row.", role="column", rare=True
    )
    patience: int = param(
        100_000, "How long a row waits for its label.", unit="rows", least=1, most=MAX_WINDOW, rare=True
    )
    weight: float | None = weight_param()
