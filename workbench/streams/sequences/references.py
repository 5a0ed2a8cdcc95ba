"""Which rows of a match an expression means.

DuckDB parses the expression. Each column, navigation and aggregate in its tree is then replaced by a `Reference`, so
that what is left is ordinary SQL over those values.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import is_number, require
from workbench.core.sql.expressions import Expression, refuse_clock_words, text_of, tree_of
from workbench.core.sql.recognize import variable_of
from workbench.core.sql.tokens import ClauseError, Token, in_quotes

MAX_OFFSET = 100
MAX_TOKENS = 5000
"""In all of a box's expressions together."""

Tree = dict[str, Any]

_AGGREGATES = ("count", "count_star", "sum", "avg", "min", "max")
_OURS = (*_AGGREGATES, "first", "last", "prev", "next", "closes", "inside", "classifier", "match_number")


class Cell(NamedTuple):
    """A column of the row so many `back` in its partition. None is the row's position in its source."""

    column: str | None
    back: int = 0

    @property
    def label(self) -> str:
        name = "ROW_NUMBER()" if self.column is None else self.column
        return f"PREV({name}, {self.back})" if self.back else name


@dataclass(frozen=True)
class Tally:
    """What a partial match remembers of the rows of a variable, or of all its rows.

    `first`, `last`, `min` and `max` are rows. `of` is the SQL, over cells, of the value that is aggregated.
    """

    kind: Literal["first", "last", "min", "max", "sum", "count", "classifier", "match_number"]
    variable: str | None = None
    offset: int = 0
    of: str = ""


CURRENT = Tally("last")
_ANY_ROW = Tally("last", offset=-1)
"""For PREV(FIRST(…)) and PREV(LAST(…)), where the inner call chooses the row."""


@dataclass(frozen=True)
class Reference:
    """A tally, or a cell of the row that it is, or how the current row is `nested` in that row."""

    tally: Tally
    cell: Cell | None = None
    nested: str = ""
    is_final: bool = False


@dataclass(frozen=True)
class _Context:
    """`within` names the function whose argument is being read, and `row` is the one that its columns mean."""

    within: str = ""
    row: Tally = CURRENT
    back: int = 0
    is_final: bool = False
    local: frozenset[str] = frozenset()


class Scope:
    """The names that a box's expressions may use, and the `cells` that they have used."""

    def __init__(self, stream: Stream, variables: Sequence[str]) -> None:
        self.stream, self.variables = stream, variables
        self.cells = {Cell(None): pa.int64()}
        self._tokens_left = MAX_TOKENS

    @property
    def cell_stream(self) -> Stream:
        return Stream(pa.schema({cell.label: kind for cell, kind in self.cells.items()}), name=self.stream.name)

    def cell(self, column: str | None, back: int = 0) -> Cell:
        for cell in (Cell(column), Cell(column, back)):
            self.cells[cell] = pa.int64() if column is None else self.stream.schema.field(column).type
        return cell

    def type_of(self, sql: str, field: str) -> pa.DataType:
        """Of SQL over cells."""
        return Expression(sql, self.cell_stream, field).type

    def over_references(self, trees: Sequence[Tree]) -> tuple[list[str], dict[str, Reference], Stream]:
        """The SQL of each tree, with a column for each reference."""
        distinct = dict.fromkeys(each for tree in trees for each in references_in(tree))
        names = {each: f"{each.cell.label if each.cell else each.tally.kind} #{n}" for n, each in enumerate(distinct)}
        types = {"sum": pa.float64(), "classifier": pa.string()}
        columns = {
            name: self.cells[it.cell] if it.cell else pa.bool_() if it.nested else types.get(it.tally.kind, pa.int64())
            for it, name in names.items()
        }
        stream = Stream(pa.schema(columns or {"#": pa.int64()}), name=self.stream.name)
        return [sql_of(tree, names.__getitem__) for tree in trees], {n: it for it, n in names.items()}, stream

    def bind(self, tokens: Sequence[Token], field: str, defining: str | None = None) -> Tree:
        """Raises ClauseError. In the condition that is `defining` a variable, its last row is the current one."""
        if len(tokens) > self._tokens_left:
            too_long = f"the box's expressions have over {MAX_TOKENS:,} words and signs"
            raise ClauseError(too_long, tokens[self._tokens_left].start)
        self._tokens_left -= len(tokens)
        return _Binder(self, tokens, field, defining).tree()


@contextmanager
def located(field: str, text: str) -> Iterator[None]:
    """Make a ClauseError about a parameter's text a BoxError that shows the place."""
    try:
        yield
    except ClauseError as error:
        before, rest = text[: error.offset].split("\n"), " ".join(text[error.offset :].split())
        place = (f"line {len(before)}, " if "\n" in text else "") + f"character {len(before[-1]) + 1}"
        shown = f" ({rest[:20]}{'…' if len(rest) > 20 else ''})" if rest else ""
        raise BoxError(f"{field}, at {place}{shown}: {error}", field) from None


@contextmanager
def blamed_on(offset: int, field: str) -> Iterator[None]:
    """Give a place to what DuckDB says of an expression."""
    try:
        yield
    except BoxError as error:
        raise ClauseError(str(error).removeprefix(f"{field}: "), offset) from None
    except RecursionError:
        raise ClauseError("this expression is nested too deeply", offset) from None


def references_in(tree: Any) -> Iterator[Reference]:
    if isinstance(tree, dict) and "reference" in tree:
        yield tree["reference"]
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from references_in(child)


def sql_of(tree: Tree, name_of: Callable[[Reference], str]) -> str:
    if "reference" in tree:
        return in_quotes(name_of(tree["reference"]))

    def named(node: Tree) -> Tree | None:
        return {**_template("x"), "column_names": [name_of(node["reference"])]} if "reference" in node else None

    return text_of(_rewritten(tree, named))


def row_sql(tree: Tree) -> str:
    """Of a tree whose references are all cells of one row."""
    return sql_of(tree, lambda reference: reference.cell.label if reference.cell else "")


def arguments_of(function: Tree) -> list[Tree]:
    return [argument["expression"] for argument in function["arguments"]]


def _rewritten(tree: Any, change: Callable[[Tree], Tree | None]) -> Any:
    """A copy, in which `change` has replaced the outermost nodes for which it gives something."""
    if isinstance(tree, list):
        return [_rewritten(child, change) for child in tree]
    if not isinstance(tree, dict):
        return tree
    return change(tree) or {key: _rewritten(child, change) for key, child in tree.items()}


@functools.cache
def _template(sql: str) -> Tree:
    return tree_of(sql)


def filled(sql: str, **parts: Tree) -> Tree:
    """The tree of some SQL, with these trees in place of its columns."""
    return _rewritten(_template(sql), lambda node: parts[node["column_names"][0]] if "column_names" in node else None)


class _Binder:
    def __init__(self, scope: Scope, tokens: Sequence[Token], field: str, defining: str | None) -> None:
        self._scope, self._field, self._defining, self._start = scope, field, defining, tokens[0].start
        self._finals: set[int] = set()
        self._sql, self._offsets = "", list[int]()
        """For DuckDB, and for each of its bytes the place in the parameter."""
        variables = {name.lower() for name in scope.variables}
        for at, token in enumerate(tokens):
            following = tokens[at + 1 : at + 3]
            signs = [each.text.lower() for each in following]
            if token.word in ("RUNNING", "FINAL") and signs[1:] == ["("] and signs[0] in _OURS:
                self._finals |= {following[0].start} if token.word == "FINAL" else set()
                continue
            is_nested = [each.word for each in tokens[max(0, at - 2) : at]] in (["CLOSES", "("], ["INSIDE", "("])
            is_variable = token.kind == "word" and token.text.lower() in variables and (signs[:1] == ["."] or is_nested)
            text = in_quotes(token.text) if is_variable else token.text  # it may be a keyword, such as END
            if not following or following[0].start > token.stop:
                text += " "
            self._sql += text
            self._offsets += [token.start] * len(text.encode(errors="replace"))
        self._offsets.append(tokens[-1].stop)

    def tree(self) -> Tree:
        try:
            tree = tree_of(self._sql)
        except ClauseError as error:
            reason = "it ends too soon" if error.offset >= len(self._offsets) else str(error)
            raise ClauseError(
                f"not valid SQL: {reason}", self._offsets[min(error.offset, len(self._offsets) - 1)]
            ) from None
        return self._bound(tree, _Context())

    def _place(self, node: Tree) -> int:
        return self._offsets[node["query_location"]] if node["query_location"] < len(self._offsets) else self._start

    def _refusal(self, node: Tree, message: str) -> ClauseError:
        return ClauseError(message, self._place(node))

    def _bound(self, tree: Tree, context: _Context) -> Tree:
        def change(node: Tree) -> Tree | None:
            kind, name = node.get("class"), node.get("function_name", "").lower()
            if kind in ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
                raise self._refusal(node, "only the named columns of the match's rows can be used here")
            if kind == "COLUMN_REF":
                return node if node["column_names"][0] in context.local else self._column(node, context)
            if kind == "LAMBDA":
                inner = replace(context, local=context.local | _locals_in(node))
                return {**node, "expr": self._bound(node["expr"], inner)}
            if kind == "FUNCTION" and name == "row_number" and not node["arguments"]:
                return self._column(node, context)
            if kind == "FUNCTION" and name in _OURS:
                return self._call(node, name, context)
            if kind is None:
                return None
            return {key: _rewritten(child, change) for key, child in node.items()} | {"place": self._place(node)}

        return _rewritten(tree, change)

    def _split(self, node: Tree) -> tuple[str | None, str | None]:
        """A reference's variable and column. The column of `A.ROW_NUMBER()` and of `A.*` is None."""
        if node["class"] == "STAR":
            prefix, name = [node["relation_name"]] if node["relation_name"] else [], None
        elif node["class"] == "FUNCTION":
            prefix, name = node["qualified_name"]["path"][:-1], None
        else:
            *prefix, name = node["column_names"]
            if len(prefix) > 1 or (prefix and f"{prefix[0]}.{name}" in self._scope.stream.schema.names):
                whole = ".".join(node["column_names"][-2:])
                raise self._refusal(node, f'write the column name in double quotes: "{whole}"')
        return variable_of(prefix[0], self._scope.variables, self._place(node)) if prefix else None, name

    def _column(self, node: Tree, context: _Context) -> Tree:
        variable, name = self._split(node)
        names = self._scope.stream.schema.names
        if name is not None:
            name = name if name in names else next((each for each in names if each.lower() == name.lower()), name)
            with blamed_on(self._place(node), self._field):
                refuse_clock_words(node, names, self._field)
                require(self._scope.stream, [name], self._field)
        return self._cell(name, context if context.within else replace(context, row=Tally("last", variable)))

    def _cell(self, column: str | None, context: _Context) -> Tree:
        row = CURRENT if context.row == Tally("last", self._defining) else context.row
        return {"reference": Reference(row, self._scope.cell(column, context.back), is_final=context.is_final)}

    def _call(self, node: Tree, name: str, context: _Context) -> Tree:
        arguments, spelt = arguments_of(node), name.removesuffix("_star").upper()
        if name == "next":
            raise self._refusal(node, "NEXT would need a row that has not come; add a variable for it, and use PREV")
        if node["distinct"] or node["filter"] or node["order_bys"]["orders"]:
            raise self._refusal(node, f"{spelt} cannot have DISTINCT, FILTER or ORDER BY here")
        is_allowed = (name == "prev" and context.within in _AGGREGATES) or (
            name in ("first", "last") and context.within == "prev" and context.row == _ANY_ROW
        )
        if context.within and not is_allowed:
            raise self._refusal(node, f"{spelt} cannot be inside {context.within.upper()}")
        if self._place(node) in self._finals:
            if self._field != "measures":
                raise self._refusal(node, "FINAL is only for measures")
            context = replace(context, is_final=True)
        if name in ("classifier", "match_number"):
            if self._field != "measures" or arguments:
                raise self._refusal(node, f"{spelt}() is only for measures, and takes nothing")
            return {"reference": Reference(Tally("classifier" if name == "classifier" else "match_number"))}
        if name in ("closes", "inside"):
            names = arguments[0].get("column_names", []) if len(arguments) == 1 else []
            if self._field != "define" or len(names) != 1:
                raise self._refusal(node, f"{spelt} is only for define, and takes a variable, as in {spelt}(A)")
            variable = variable_of(names[0], self._scope.variables, self._place(arguments[0]))
            return {"reference": Reference(Tally("last", variable), nested=name)}
        if name == "count_star" or (name == "count" and [each["class"] for each in arguments] == ["STAR"]):
            counted = self._split(arguments[0])[0] if arguments else None
            return {"reference": Reference(Tally("count", counted), is_final=context.is_final)}
        if not 1 <= len(arguments) <= (1 if name in _AGGREGATES else 2):
            raise self._refusal(
                node, f"{spelt} takes one value{'' if name in _AGGREGATES else ', and perhaps a count'}"
            )
        if name in _AGGREGATES:
            return self._aggregate(node, name, context)
        return self._navigation(node, name, context)

    def _navigation(self, node: Tree, name: str, context: _Context) -> Tree:
        value, *counts = arguments_of(node)
        offset = int(name == "prev")
        if counts:
            digits = counts[0].get("literal", {}).get("text", "")
            if not (digits.isdecimal() and len(digits) < 9 and (offset := int(digits)) <= MAX_OFFSET):
                raise self._refusal(counts[0], f"this must be a whole number from 0 to {MAX_OFFSET}")
        if name == "prev" and value.get("function_name", "").lower() in ("first", "last") and not context.within:
            return self._bound(value, replace(context, within=name, row=_ANY_ROW, back=offset))
        if name != "prev":
            row = Tally("first" if name == "first" else "last", self._variable(node, context), offset)
            return self._of_row(value, replace(context, within=name, row=row))
        row = context.row if context.within else Tally("last", self._variable(node, context))
        return self._of_row(value, replace(context, within=name, row=row, back=offset))

    def _aggregate(self, node: Tree, name: str, context: _Context) -> Tree:
        (value,), variable = arguments_of(node), self._variable(node, context)
        of = row_sql(self._bound(value, replace(context, within=name)))
        with blamed_on(self._place(node), self._field):
            kind = self._scope.type_of(of, self._field)
        if name in ("min", "max"):
            row = Tally("min" if name == "min" else "max", variable, of=of)
            return self._of_row(value, replace(context, within=name, row=row))
        if name != "count" and not (is_number(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)):
            raise self._refusal(node, f"{name.upper()} needs numbers; for text, try try_cast(… AS DOUBLE)")
        total, number = (
            {"reference": Reference(tally, is_final=context.is_final)}
            for tally in (
                Tally("sum", variable, of=of),
                Tally("count", variable, of=f"CASE WHEN ({of}) IS NOT NULL THEN 1 END"),
            )
        )
        return filled("a / b", a=total, b=number) if name == "avg" else total if name == "sum" else number

    def _of_row(self, value: Tree, context: _Context) -> Tree:
        """Null if there is no such row, whatever the value makes of nulls."""
        bound = self._bound(value, context)
        if "reference" in bound:
            return bound
        return filled("CASE WHEN a IS NOT NULL THEN b END", a=self._cell(None, context), b=bound)

    def _variable(self, call: Tree, context: _Context) -> str | None:
        """The one to whose rows a call's columns belong."""
        value = arguments_of(call)[0]
        local = context.local | _locals_in(value)
        columns = [each for each in _columns_in(value) if each.get("column_names", [""])[0] not in local]
        variables = {self._split(each)[0] for each in columns}
        if len(variables) > 1:
            raise self._refusal(call, f"the columns inside {call['function_name'].upper()} must all be of one variable")
        return next(iter(variables), None)


def _nodes_in(tree: Any) -> Iterator[Tree]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes_in(child)


def _columns_in(tree: Tree) -> list[Tree]:
    return [n for n in _nodes_in(tree) if "column_names" in n or n.get("function_name", "").lower() == "row_number"]


def _locals_in(tree: Tree) -> set[str]:
    """The parameters of its lambdas."""
    heads = [node["lhs"] for node in _nodes_in(tree) if "lhs" in node]
    return {name for node in _nodes_in(heads) for name in node.get("column_names", ())}
