"""Keeping the secrets that are written in a flow out of whatever is made from it. Parameters' roles say which."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.core.base import secret_store
from workbench.core.base.addresses import redacted, without_password
from workbench.core.base.errors import BoxError
from workbench.core.base.secret_store import Secret
from workbench.core.box.box import Catalog
from workbench.core.box.params import Role, describe
from workbench.core.box.secrets import REFERENCE, is_secret
from workbench.core.flow.flow import BoxSpec, Composite, Flow
from workbench.core.flow.flow_file import from_json, to_json


def without_secrets(flow: Flow, catalog: Catalog, *, keep: bool = False) -> Flow:
    """The flow with a name in place of each secret. With `keep` they go to the settings, so that it still runs here."""
    references = _references(flow, catalog, keep)

    def cleared(boxes: Mapping[str, BoxSpec]) -> dict[str, BoxSpec]:
        specs = dict(boxes)
        for box, key, _, value in _secrets_in(boxes, catalog):
            specs[box] = replace(specs[box], using={**specs[box].using, key: references[json.dumps(value)]})
        return specs

    if not references:
        return flow
    types = {
        name: replace(it, boxes=cleared(it.boxes)) if isinstance(it, Composite) else it
        for name, it in flow.model_types.items()
    }
    document = json.dumps(to_json(replace(flow, boxes=cleared(flow.boxes), model_types=types)))
    for quoted, reference in _addresses(references):  # one may be in a note too
        document = document.replace(quoted[1:-1], json.dumps(reference)[1:-1])
    return from_json(json.loads(document), flow.folder)


def text_without_secrets(text: str, flow: Flow, catalog: Catalog) -> str:
    """Some of a flow's own text, with names for the secret addresses in it, which go to the settings."""
    for quoted, reference in _addresses(_references(flow, catalog, True)):
        text = text.replace(json.loads(quoted).replace("'", "''"), reference)
    return text


def settings_without_secrets(run: str, using: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    """A box's parameters as a checkpoint has them. No output depends on a secret, so one may change at a resume."""
    roles = {key: _role(run, key, it, catalog) for key, it in using.items()}
    return {
        key: without_password(it) if roles[key] == "address" and isinstance(it, str) else it
        for key, it in using.items()
        if roles[key] not in ("password", "secret address")
    }


def _role(run: str, key: str, value: Any, catalog: Catalog) -> Role | None:
    """A parameter that is misspelt, or whose box is not installed, is judged by its looks."""
    if run in catalog and (declared := describe(catalog[run].params_model).get(key)):
        return declared.role
    if "password" in key.lower():
        return "password"
    return "secret address" if redacted(str(value)) != str(value) else None


def _secrets_in(boxes: Mapping[str, BoxSpec], catalog: Catalog) -> Iterator[tuple[str, str, Role | None, Any]]:
    for box, spec in boxes.items():
        for key, value in spec.using.items():
            if is_secret(role := _role(spec.run, key, value, catalog), value):
                yield box, key, role, value


def _references(flow: Flow, catalog: Catalog, keep: bool) -> dict[str, str]:
    """What is to stand for each secret, by its JSON."""
    references = dict[str, str]()
    for boxes in (flow.boxes, *(it.boxes for it in flow.model_types.values() if isinstance(it, Composite))):
        for box, key, role, value in _secrets_in(boxes, catalog):
            name = secret_store.as_name(f"{box} {key}")
            if keep and role != "password" and isinstance(value, str):
                with suppress(BoxError):  # then the copy asks for it, as it will on any other machine
                    name = secret_store.keep(Secret(value, in_clear=True), name)
            references.setdefault(json.dumps(value), REFERENCE + name)
    return references


def _addresses(references: Mapping[str, str]) -> list[tuple[str, str]]:
    """The longest come first, since one may begin with another."""
    found = [(quoted, it) for quoted, it in references.items() if quoted.startswith('"') and "://" in quoted]
    return sorted(found, key=lambda pair: -len(pair[0]))
