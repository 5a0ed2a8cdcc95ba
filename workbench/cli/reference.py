"""The boxes' reference, made from their declarations: as text for `workbench boxes`, and as docs/boxes.md."""

import inspect
import json
import textwrap
from itertools import groupby

from workbench.catalog import CATALOG
from workbench.core.base.errors import FlowError, suggest
from workbench.core.box.params import Parameter, describe

_WIDTH = 100


def list_boxes() -> str:
    lines = []
    for family, boxes in groupby(CATALOG.values(), lambda box: box.family):
        lines += [family, *(f"  {box.name:<19} {box.help()}" for box in boxes)]
    return "\n".join(lines)


def describe_box(name: str) -> str:
    if name not in CATALOG:
        raise FlowError(f'unknown box "{name}"{suggest(name, CATALOG)}')
    box = CATALOG[name]
    sections = {
        "Inputs": [(port.name, port.help) for port in box.inputs],
        "Outputs": [(port.name, port.help) for port in box.outputs],
        "Parameters": [
            (p.name, f"{p.help} Takes {p.allowed}. Default: {_default(p)}." + (" Can change live." if p.live else ""))
            for p in describe(box.params_model).values()
        ],
    }
    lines = [textwrap.fill(paragraph, _WIDTH) + "\n" for paragraph in f"{name}: {inspect.getdoc(box)}".split("\n\n")]
    for title, entries in sections.items():
        if entries:
            lines.append(title)
        lines += [
            textwrap.fill(text, _WIDTH, initial_indent=f"  {key:<16}", subsequent_indent=" " * 18)
            for key, text in entries
        ]
    return "\n".join(lines)


def markdown() -> str:
    lines = ["# Boxes", "", "`python scripts/reference.py` makes this page from the boxes' own declarations."]
    lines += ["Every box that has an input also takes [`start_from`](history.md#starting-from-the-past).", ""]
    for name, box in CATALOG.items():
        lines += [f"## {name}", "", inspect.getdoc(box) or "", "", "| Port | Carries |", "|---|---|"]
        lines += [f"| in: `{port.name}` | {port.help} |" for port in box.inputs]
        lines += [f"| out: `{port.name}` | {port.help} |" for port in box.outputs]
        lines += [
            "",
            "| Parameter | Meaning | Takes | Default | [Live](steering.md#editing-a-running-flow) |",
            "|---|---|---|---|---|",
        ]
        lines += [
            f"| `{p.name}` | {p.help} | {p.allowed} | {_default(p)} | {'yes' if p.live else ''} |"
            for p in describe(box.params_model).values()
            if p.name != "start_from"
        ]
        lines.append("")
    return "\n".join(lines).replace("?P<", "?P&lt;")  # or a group's name would be taken for a tag


def _default(parameter: Parameter) -> str:
    return "required" if parameter.required else json.dumps(parameter.default)
