"""The history box, and a box that starts from its past."""

from tests.cases.flows import shopping, table
from tests.harness import box, endless, run


def after(earlier, rows, keeper="it", **others):
    """The folder has been filled by a run on each of the `earlier` tables."""

    def flow(_, folder):
        kept = {keeper: box("history", "rows")}
        for each in earlier:
            run({"rows": each, **kept}, folder=folder)
        return {"rows": rows, **kept, **others}

    return flow


def _rolling(_, folder):
    """The checkpoint falls while the second export is being held."""
    boxes = {"rows": box("read_file", path="in.csv"), "it": box("history", "rows")}
    for first in (0, 60):
        (folder / "in.csv").write_text("\n".join(map(str, ["n", *range(first, first + 100)])))
        if not first:
            run(boxes, folder=folder)
    return boxes


FLOWS = {
    "history of a rolling export": _rolling,
    "history of a feed": after([table(50, 1)], endless(table(200))),
    "history read again": after([table(150), table(50, 1)], table(150)),
    "history grown": after([table(200)[:60], table(50, 1)], table(200)),
    "history before a box that starts from it": after(
        [shopping(50)[10:]],
        shopping(200),
        "kept",
        some=box("filter", "kept", where="len(items) > 0"),
        it=box("swim", "some", support=0.1, window=150, slide=40, start_from="the past"),
    ),
}

IDLE = {
    "history: tied": "It matters only between rows that share a number, which streams/test_history_overlap.py shows",
    "history: emitted": "It matters only to a box that asks for the past later, which test_history.py here shows",
    "history: reached": "It matters only to a feed that cannot replay, which test_history.py here shows",
    "history origin: beginnings": "It matters only to the next run on the folder, which test_history.py here shows",
}
