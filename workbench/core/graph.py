"""Which box reads which."""

import heapq
from collections.abc import Iterable, Iterator, Mapping


class Graph:
    """Edges to or from a box that is not among `boxes` are left out."""

    def __init__(self, boxes: Iterable[str], edges: Iterable[tuple[str, str]]) -> None:
        self._place = {name: index for index, name in enumerate(boxes)}
        self._readers: dict[str, list[str]] = {name: [] for name in self._place}
        self._writers: dict[str, list[str]] = {name: [] for name in self._place}
        for writer, reader in dict.fromkeys(edges):
            if writer in self._place and reader in self._place:
                self._readers[writer].append(reader)
                self._writers[reader].append(writer)

    def writers(self, box: str) -> set[str]:
        return set(self._writers[box])

    def readers(self, box: str) -> set[str]:
        return set(self._readers[box])

    def upstream(self, box: str) -> set[str]:
        return set(_depth_first(box, self._writers, set())) - {box}

    def downstream(self, box: str) -> set[str]:
        return set(_depth_first(box, self._readers, set())) - {box}

    def in_order(self) -> list[str]:
        """Each box after those that it reads, unless they share a cycle, and otherwise in the order given."""
        groups = {self._place[group[0]]: group for group in self._groups()}
        group_of = {name: first for first, group in groups.items() for name in group}
        awaited = {
            first: {group_of[writer] for name in group for writer in self._writers[name]} - {first}
            for first, group in groups.items()
        }
        ready, order = sorted(first for first in groups if not awaited[first]), []
        while ready:
            order += groups[done := heapq.heappop(ready)]
            for later in {group_of[reader] for name in groups[done] for reader in self._readers[name]} - {done}:
                awaited[later].remove(done)
                if not awaited[later]:
                    heapq.heappush(ready, later)
        return order

    def cycles(self) -> Iterator[tuple[set[str], list[str]]]:
        """Each group of boxes that all lead to each other, with one cycle through it."""
        for group in map(set, reversed(self._groups())):
            box, path = min(group), dict[str, int]()
            if len(group) > 1 or box in self._readers[box]:
                while box not in path:
                    path[box] = len(path)
                    box = next(reader for reader in self._readers[box] if reader in group)
                yield group, list(path)[path[box] :]

    def _groups(self) -> list[list[str]]:
        """The strongly connected components, by Kosaraju's two searches. Each is in the order given."""
        seen: set[str] = set()
        finished = [name for box in self._place for name in _depth_first(box, self._readers, seen)]
        seen.clear()
        groups = (_depth_first(box, self._writers, seen) for box in reversed(finished))
        return [sorted(group, key=self._place.__getitem__) for group in groups if group]


def _depth_first(start: str, onward: Mapping[str, list[str]], seen: set[str]) -> list[str]:
    """The boxes that can be reached and were not `seen` before, each once all beyond it are done."""
    finished, path = [], [] if start in seen else [(start, iter(onward[start]))]
    seen.add(start)
    while path:
        if (box := next((each for each in path[-1][1] if each not in seen), None)) is None:
            finished.append(path.pop()[0])
        else:
            seen.add(box)
            path.append((box, iter(onward[box])))
    return finished
