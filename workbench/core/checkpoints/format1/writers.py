"""The rules for the boxes that write files and publish to brokers."""

from pathlib import PurePath

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(CLASSES, "streams.writing.marks:Mark", "output mark", "length tail")
copied(CLASSES, "streams.writing.resumable:Position", "output position", "rows mark base had_target tags spool")


@rule(BOXES, "write_file")
def _write_file(old: Old) -> Sections:
    (name, table, part), (rows, closed_files, part_bytes, part_began, is_complete) = old.place, old.counts
    return section(
        "write file",
        old,
        "position",
        rows=rows,
        closed_files=closed_files,
        part=part,
        part_bytes=part_bytes,
        part_began=part_began,
        is_complete=is_complete,
        name=table or PurePath(name).stem,
    )


@rule(BOXES, "write_mqtt", "write_kafka")
def _publisher(old: Old) -> Sections:
    return section("publisher", old, "_in_doubt", confirmed=old.sent - len(old._in_doubt))
