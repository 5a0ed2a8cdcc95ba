import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.harness import box
from workbench import documents, examples
from workbench.catalog import CATALOG
from workbench.cli.main import main
from workbench.core.base.errors import BoxError
from workbench.core.box.params import describe, validate
from workbench.core.flow.flow_file import FLOW_KEYS, to_text
from workbench.schema import flow_schema

SCHEMA = flow_schema(CATALOG)
VALIDATOR = Draft202012Validator(SCHEMA)
FIXTURES = Path(__file__).parent / "fixtures"


def flow(it=None, **keys):
    return {"mmdl": 1, "boxes": {"it": it or box("generate_sea")}, **keys}


def test_the_command_prints_a_valid_schema_that_has_every_key(capsys):
    assert main(["schema"]) == 0
    Draft202012Validator.check_schema(printed := json.loads(capsys.readouterr().out))
    assert printed == SCHEMA and printed["properties"].keys() >= set(FLOW_KEYS)


@pytest.mark.parametrize("path", [*examples.examples().values(), *FIXTURES.glob("flow_*.json")], ids=lambda it: it.stem)
def test_every_example_and_fixture_is_valid(path):
    VALIDATOR.validate(json.loads(to_text(documents.load(path))))


def test_model_types_and_unknown_boxes_are_valid():
    kind = {"boxes": {"a": box("filter")}, "inputs": {"rows": ["a"]}, "outputs": {"rows": "a"}, "notes": ""}
    kinds = {"drawn": kind | {"parameters": {"where": ["a.where"]}, "canvas": {"a": [0, 0]}}, "written": "CREATE …"}
    VALIDATOR.validate(flow(box("drawn", "x", any=1), model_types=kinds, aggregates={"total": "AGGREGATE …"}))


@pytest.mark.parametrize(
    "wrong",
    [
        {"boxes": {}},
        flow(mmdl=2),
        flow(k=1001),
        flow(memory="lots"),
        flow(colour="red"),
        flow(canvas={"it": [0]}),
        flow(aggregates={"total": 1}),
        flow(model_types={"kind": {"inputs": {}}}),
        flow(model_types={"kind": {"boxes": {"a": box("filter", wher="")}}}),
        flow(boxes={"a.b": box("generate_sea")}),
        flow({"using": {}}),
        flow({"run": "mine", "with": {}}),
        flow(box("read_file")),
        flow(box("filter")),
        flow(box("filter", ["a", "b"])),
        flow(box("generate_sea", "a")),
        flow(box("join", "a")),
        flow(box("naive_bayes", {"learn": "a", "clasify": "a"})),
    ],
)
def test_a_wrong_flow_is_invalid(wrong):
    assert not VALIDATOR.is_valid(wrong)


def test_it_judges_each_parameter_as_the_workbench_does():
    values = [None, True, -1, 0, 0.5, 1, 7.0, 10**12, "text", "10 MIN", "2h", ["a"], [1], {"a": "b"}]
    statements = {it["if"]["properties"]["run"]["const"]: it["then"] for it in SCHEMA["$defs"]["box"]["allOf"]}
    for name, declared in CATALOG.items():
        using = Draft202012Validator(statements[name]["properties"]["using"])
        parameters = describe(declared.params_model).values()
        needed = {it.name: "text" for it in parameters if it.required}
        for parameter in parameters:
            for value in (*values, *parameter.choices):
                given, is_valid = needed | {parameter.name: value}, True
                try:
                    validate(declared.params_model, given)
                except BoxError:
                    is_valid = False
                assert using.is_valid(given) == is_valid, (name, given)
