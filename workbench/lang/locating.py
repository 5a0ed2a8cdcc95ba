"""Where in a flow's text the compiler's problems lie."""

import re

from workbench.core.base.errors import Problem
from workbench.lang.cursor import Cursor, is_name
from workbench.lang.reading import ParsedText

_WITHIN = re.compile(
    r"(?:in (?:the aggregate |the model type )?(?P<name>[^,]+)|\w+), line (?P<line>\d+), column (?P<column>\d+): "
)


def problem_offset(problem: Problem, read: ParsedText, text: str) -> int:
    """A problem's offset in the text: within a query or a definition, at a parameter, or else at the box's name.

    Raises KeyError if the problem names no box.
    """
    offset, flow = read.offsets[problem.box or ""], read.flow
    if found := _WITHIN.search(problem.message):
        source = {**flow.aggregates, **flow.model_types}.get(found["name"])
        start = 0 if source else offset
        source = source or flow.boxes[problem.box or ""].using.get(problem.field or "")
        if isinstance(source, str) and (start := text.find(source, start)) >= 0:
            lines = source.split("\n")[: int(found["line"]) - 1]
            return start + sum(len(line) + 1 for line in lines) + int(found["column"]) - 1
    cursor = Cursor([token for token in Cursor.of(text).tokens if token.start >= offset])
    named = [*re.findall(r'"([^"]+)"', problem.message)[:1], problem.field or ""]
    statement = [token for token in cursor.until(";")[1:] if is_name(token)]
    return next((it.start for name in named for it in statement if it.name.casefold() == name.casefold()), offset)
