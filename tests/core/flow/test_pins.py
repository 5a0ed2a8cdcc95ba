import json
from pathlib import Path

import jsonschema
import pytest

from workbench import documents
from workbench.catalog import CATALOG
from workbench.core.base.errors import FlowError
from workbench.core.flow import flow_file
from workbench.core.flow.flow import BoxSpec, Flow, Pin
from workbench.schema import flow_schema

BOXES = {"rows": BoxSpec("sea"), "bayes": BoxSpec("naive_bayes", "rows"), "score": BoxSpec("evaluate", "bayes")}
PINS = (
    Pin(view="Precision"),
    Pin("score", "Confusion", "Who's <b>wrong</b>", "Two\nlines"),
    Pin("rows", beside=True, chosen=("a", "b")),
)
FLOW = Flow(BOXES, pins=PINS)


@pytest.mark.parametrize("name", ["flow.json", "flow.mmdl"])
def test_pins_are_saved_and_read_back(tmp_path, name):
    documents.store(FLOW, tmp_path / name)
    assert documents.load(tmp_path / name).pins == PINS


def test_pins_fit_the_schema():
    jsonschema.validate(json.loads(flow_file.to_text(FLOW)), flow_schema(CATALOG))


def test_a_pin_follows_its_box_to_a_new_name():
    assert [pin.box for pin in FLOW.renamed("score", "marks", CATALOG).pins] == ["", "marks", "rows"]


def test_a_deleted_box_takes_its_pins_and_leaves_the_rows_apart():
    assert FLOW.without_box("score", CATALOG).pin_rows() == [[PINS[0]], [PINS[2]._replace(beside=False)]]


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({}, "must be a list"),
        ([{"box": "a"}] * 51, "up to 50"),
        ([{"box": "a", "titel": ""}], 'pin 1: unknown key "titel"; did you mean "title"'),
        ([{"box": "a"}, {"box": 1}], 'pin 2: "box" must be text'),
        ([{"box": "a", "beside": 1}], "true or false"),
        ([{"box": "a", "chosen": "x"}], "list of names"),
        ([{"title": "a"}], 'needs a "box" or a "view"'),
    ],
)
def test_a_faulty_pin_is_named(pins, message):
    with pytest.raises(FlowError, match=message):
        flow_file.from_json({"mmdl": 1, "boxes": {}, "pins": pins}, Path())
