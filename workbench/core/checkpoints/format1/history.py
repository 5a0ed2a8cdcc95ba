"""The rules for the history box, and for the past that other boxes keep on disk."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(CLASSES, "core.history.journal:Journal", "journal", "data")
copied(CLASSES, "core.history.store:History", "history store", "dropped _journal epochs")
copied(CLASSES, "streams.keeping.ledger:Origin", "history origin", "beginnings pieces")
copied(CLASSES, "streams.keeping.ledger:Piece", "history piece", "position shift stop")


@rule(BOXES, "history")
def _history(old: Old) -> Sections:
    emitted, stored, reached = old.counts
    return section("history", old, "origin", emitted=emitted, reached=reached, stored=stored)
