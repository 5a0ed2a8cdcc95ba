"""The rules for the boxes that read files and feeds."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(CLASSES, "streams.files.readings:Reading", "file reading", "stamp records digest is_whole")


def _reader(old: Old) -> Sections:
    records, rejected, untimed = old.counts
    return section("box", notes=old.told, rejected=rejected) + section("reader", records=records, untimed=untimed)


@rule(BOXES, "read_file")
def _read_file(old: Old) -> Sections:
    return _reader(old) + section("read file", files=old.readings)


@rule(BOXES, "read_xml")
def _read_xml(old: Old) -> Sections:
    return section("read xml", old, "digest", rows=old.given)
