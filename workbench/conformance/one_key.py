"""A flow that goes by keys, as it would be for one key alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import BoxSpec


class _OneKey(Box[Params]):
    params_model = Params
    inputs = outputs = (Port("rows", ""),)
    key: ClassVar[Mapping[str, Any]]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.streams["rows"] = replace(stream, schema=pa.schema(it for it in stream.schema if it.name not in self.key))

    def process(self, arrived: Batches) -> Batches:
        batch, names = arrived["rows"], list(self.key)
        own = batch.keep(np.array([it == self.key for it in batch.rows.select(names).to_pylist()], np.bool_))
        return {"rows": own.derived(own.rows.drop_columns(names))}


def with_one_key(plan: Plan, key: Mapping[str, Any]) -> Plan:
    boxes: dict[str, BoxSpec] = {}
    for name, spec in plan.flow.boxes.items():
        if isinstance(plan.boxes[name], Source):
            boxes |= {f"{name} of all keys": spec, name: BoxSpec("one key", f"{name} of all keys")}
        else:
            boxes[name] = replace(spec, using={**spec.using, "by": []}) if spec.using.get("by") == list(key) else spec
    catalog = {**plan.catalog, "one key": type("OneKey", (_OneKey,), {"key": key})}
    return compile_flow(replace(plan.flow, boxes=boxes), catalog)
