"""MQTT's topics with wildcards, which may be named: plant/+site/+sensor/#rest."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError


class Topic:
    """`filter` is what to subscribe to. If it `has_column`, wildcards without a name give the column `topic`."""

    def __init__(self, written: str, *, has_column: bool) -> None:
        levels = written.split("/")
        if any({*level[1:]} & {*"+#"} for level in levels) or any(level[:1] == "#" for level in levels[:-1]):
            raise BoxError("in a topic, + and # must each begin a level, and # must come last", "topic")
        wild = [level[1:] for level in levels if level[:1] in ("+", "#")]
        self.is_wild, self._has_column = bool(wild), has_column and "" in wild
        self._names = {f"level{at}": name for at, name in enumerate(wild) if name}
        if len({*self._names.values()}) < len(self._names):
            raise BoxError("two wildcards of the topic have the same name", "topic")
        levels = [level[:1] if level[:1] in ("+", "#") else level for level in levels]
        self.filter = "/".join(levels)
        levels = levels[2:] if levels[0] == "$share" else levels[1:] if levels[0] == "$queue" else levels
        self.example = "/".join(level.strip("+#") for level in levels)
        """A topic that it matches."""
        numbers = iter(range(len(wild)))
        parts = [
            f"(?P<level{next(numbers)}>{'[^/]*' if it == '+' else '.*'})" if it in ("+", "#") else re.escape(it)
            for it in levels
        ]
        is_deep = levels[1:] and levels[-1] == "#"  # a/# also matches a
        self._pattern = "(?s)^" + (f"{'/'.join(parts[:-1])}(?:/{parts[-1]})?" if is_deep else "/".join(parts)) + "$"
        self.matches = re.compile(self._pattern).match

    def columns(self, topics: pa.Array) -> dict[str, pa.Array]:
        found = {"topic": topics} if self._has_column else {}
        if self._names:
            distinct = topics.dictionary_encode()
            levels = pc.extract_regex(distinct.dictionary, self._pattern).take(distinct.indices)
            found |= {name: pc.struct_field(levels, level) for level, name in self._names.items()}
        return found
