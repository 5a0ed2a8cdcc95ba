"""The ledger has the fields of every version of every tag. Entries are added to it, and never changed."""

import json
from pathlib import Path

from tests.checkpoints.test_declared import declared
from workbench.core.base import state

LEDGER = Path(__file__).parents[1] / "fixtures" / "fields.json"


def present():
    tags = {name: state.sections_of(state.TAGGED[name])[-1] for name in declared()}
    return {f"{tag.name}/{tag.version}": " ".join(sorted(it.field.name for it in own)) for tag, own in tags.values()}


def test_fields_change_only_with_the_version_of_their_tag():
    ledger = json.loads(LEDGER.read_text())
    assert present() == {tag: ledger.get(tag) for tag in present()}, "a new tag or version needs an entry in the ledger"


def test_a_later_version_of_a_tag_has_an_upgrade():
    tags = [state.sections_of(state.TAGGED[name])[-1].tag for name in declared()]
    assert [tag.name for tag in tags if (tag.version > 1) != (tag.upgrade is not None)] == []


if __name__ == "__main__":
    LEDGER.write_text(json.dumps(present() | json.loads(LEDGER.read_text()), indent=0, sort_keys=True) + "\n")
