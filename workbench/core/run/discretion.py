"""Which of a running box's tables and words may go into a page or a log, which others may come to read."""

import re

from workbench.core.box.roles import ReadsColumns, as_role
from workbench.core.flow.compiler import Plan
from workbench.core.flow.needs import needs_of, results_of


class Discretion:
    """For a plan as it stands."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._built = plan, len(plan.boxes)
        results = results_of(plan)
        self._needs = needs_of(plan, results).outputs
        written = (plan.wiring[name].values() for name, box in plan.boxes.items() if not box.outputs)
        self._results = set(results).union(*written)

    def suits(self, plan: Plan) -> bool:
        return plan is self.plan and len(plan.boxes) == self._built

    def is_result(self, name: str, output: str) -> bool:
        """An output that ends the flow or is written is one, and so is a model's. A source's rows never are."""
        box = self.plan.boxes.get(name)
        if box is None or not box.inputs or output not in box.streams:
            return False
        if (name, output) in self._results:
            return True
        role, stream = as_role(box, ReadsColumns), box.streams[output]
        if output in role.passing_outputs or any(port == output for port, _ in role.columns_passed):
            return False
        return bool(stream.of) or "window_end" in stream.schema.names

    def note(self, name: str, text: str) -> str:
        """A source's notes quote cells that it could not read, which may be of a column that the flow does not use."""
        box = self.plan.boxes.get(name)
        if box is None or box.inputs or not box.streams:
            return text
        columns = set(box.streams[output := box.outputs[0].name].schema.names)
        if columns <= self._needs[name, output]:
            return text
        return re.sub(r'"(.*?)"(?=[ ,.;:)]|$)', lambda it: it[0] if it[1] in columns else '"…"', text, flags=re.DOTALL)
