"""Compiling conditions and tallies for the interpreter. The largest parts that see only one row are left to DuckDB."""

from collections.abc import Sequence

import numpy as np

from workbench.core.sql.expressions import Condition
from workbench.core.sql.tokens import ClauseError, Token
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences.references import (
    CURRENT,
    Scope,
    Tally,
    Tree,
    arguments_of,
    blamed_on,
    filled,
    references_in,
    row_sql,
)
from workbench.streams.sequences.terms import RowTerms, Sort

MAX_INSTRUCTIONS = 1000
MAX_REGISTERS = 1000

_DAY = 86_400_000_000
_COMPARISONS = {
    "COMPARE_EQUAL": (vm.COMPARE, vm.EQUAL),
    "COMPARE_NOTEQUAL": (vm.COMPARE, vm.BELOW + vm.ABOVE),
    "COMPARE_LESSTHAN": (vm.COMPARE, vm.BELOW),
    "COMPARE_GREATERTHAN": (vm.COMPARE, vm.ABOVE),
    "COMPARE_LESSTHANOREQUALTO": (vm.COMPARE, vm.BELOW + vm.EQUAL),
    "COMPARE_GREATERTHANOREQUALTO": (vm.COMPARE, vm.ABOVE + vm.EQUAL),
    "COMPARE_DISTINCT_FROM": (vm.DISTINCT, vm.BELOW + vm.ABOVE),
}
_REWRITES = {
    "COMPARE_NOT_DISTINCT_FROM": "NOT (left_ IS DISTINCT FROM right_)",
    "COMPARE_BETWEEN": "input_ >= lower_ AND input_ <= upper_",
}
_CHAINS = {"CONJUNCTION_AND": vm.AND, "CONJUNCTION_OR": vm.OR, "OPERATOR_COALESCE": vm.COALESCE}
_CHAINS |= {"least": vm.LEAST, "greatest": vm.GREATEST}
_UNARY = {"-": vm.NEGATE, "abs": vm.ABS, "sqrt": vm.SQRT, "ln": vm.LN}
_BINARY = {"+": vm.ADD, "-": vm.SUBTRACT, "*": vm.MULTIPLY, "/": vm.DIVIDE, "%": vm.MODULO}
_BINARY |= dict.fromkeys(("^", "**", "pow", "power"), vm.POWER)
_TIMED: dict[tuple[Sort, str, Sort], Sort] = {
    ("time", "-", "time"): "interval",
    ("time", "-", "date"): "interval",
    ("date", "-", "time"): "interval",
    ("time", "+", "interval"): "time",
    ("time", "-", "interval"): "time",
    ("date", "+", "interval"): "time",
    ("date", "-", "interval"): "time",
    ("interval", "+", "time"): "time",
    ("interval", "+", "date"): "time",
    ("interval", "+", "interval"): "interval",
    ("interval", "-", "interval"): "interval",
    ("interval", "*", "number"): "interval",
    ("number", "*", "interval"): "interval",
    ("interval", "/", "number"): "interval",
}
_KEEP = {"first": vm.KEEP_FIRST, "last": vm.KEEP_LAST, "min": vm.KEEP_MIN, "max": vm.KEEP_MAX}
_KEEP |= {"sum": vm.KEEP_SUM, "count": vm.KEEP_COUNT, "classifier": vm.KEEP_VARIABLE}


class Conditions:
    """Define every variable before asking for other registers, since conditions' registers must come first."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.terms = scope, RowTerms(scope)
        self.row_registers = [vm.START]
        """Those that hold slots."""
        self.is_nested = False
        self._registers: dict[Tally, int] = {}
        self._blank = [0.0] * vm.REGISTERS
        self._keyed = vm.REGISTERS
        self._updates: list[tuple[int, ...]] = []
        self._tests: dict[str, int] = {}
        self._codes: dict[str, list[tuple[int, int, int]]] = {}
        self._code: list[tuple[int, int, int]] = []
        self._start = 0

    def define(self, variable: str, tokens: Sequence[Token]) -> None:
        """Raises ClauseError."""
        self._start, self._code = tokens[0].start, self._codes.setdefault(variable, [])
        with blamed_on(self._start, "define"):
            tree = self._checked(tokens, "define", variable)
            parts = tree["children"] if tree.get("type") == "CONJUNCTION_AND" else [tree]
            if own := [part for part in parts if _row_of(part) == CURRENT]:
                self._tests[variable] = self.terms.column(" AND ".join(f"({row_sql(part)})" for part in own), "define")
            if others := [part for part in parts if _row_of(part) != CURRENT]:
                self._chain(vm.AND, others, tree)
        self._keyed = len(self._blank)

    def test(self, tokens: Sequence[Token], field: str) -> int:
        """The term for a condition on one row. Raises ClauseError."""
        if not tokens:
            raise ClauseError("expected a condition, such as kind = 'open'", 0)
        with blamed_on(tokens[0].start, field):
            if _row_of(tree := self._checked(tokens, field, None)) != CURRENT:
                raise ClauseError("this may use only the row's own columns, and PREV", tokens[0].start)
            return self.terms.column(row_sql(tree), field)

    def register(self, tally: Tally, field: str) -> int:
        if tally not in self._registers:
            self._registers[tally] = first = len(self._blank)
            operand, is_text = tally.offset, False
            if tally.of:
                operand = self.terms.column(tally.of, field, exact=tally.kind in ("min", "max"))
                is_text = operand in self.terms.texts
            elif tally.kind == "count":
                operand = -1
            variable = -1 if tally.variable is None else self.scope.variables.index(tally.variable)
            self._updates.append((variable, _KEEP[tally.kind], first, operand, is_text))
            width = {"last": tally.offset + 1, "first": 2}.get(tally.kind, 1)
            self._blank += [np.nan if tally.kind == "sum" else 0.0] * width
            self.row_registers += range(
                first, first + {"last": width, "first": 1, "min": 1, "max": 1}.get(tally.kind, 0)
            )
            if len(self._blank) > MAX_REGISTERS:
                raise ClauseError(f"a match would have to remember over {MAX_REGISTERS:,} values", 0)
        return self._registers[tally]

    def program(self) -> vm.Bytecode:
        codes = [self._codes.get(variable, []) for variable in self.scope.variables]
        return vm.Bytecode(
            np.array([self._tests.get(variable, -1) for variable in self.scope.variables], np.int64),
            np.cumsum([0, *map(len, codes)], dtype=np.int64),
            np.array([instruction for code in codes for instruction in code], np.int64).reshape(-1, 3),
            np.array(self._updates, np.int64).reshape(-1, 5),
            np.array(self._blank),
            np.zeros(depth := 1 + max(map(len, codes))),
            np.zeros(depth),
            self._keyed,
        )

    def _checked(self, tokens: Sequence[Token], field: str, variable: str | None) -> Tree:
        """DuckDB judges the types and functions of the whole, even where it will not be the one to work it out."""
        tree = self.scope.bind(tokens, field, variable)
        (sql,), _, stream = self.scope.over_references([tree])
        Condition(sql, stream, field)
        return tree

    def _emit(self, operation: int, first: int = 0, second: int = 0) -> None:
        self._code.append((operation, first, second))
        if len(self._code) > MAX_INSTRUCTIONS:
            raise ClauseError("this condition is too long", self._start)

    def _refusal(self, node: Tree, message: str) -> ClauseError:
        return ClauseError(message, node.get("place", self._start))

    def _value(self, node: Tree) -> Sort:
        """Emit the code that leaves a node's value on the stack."""
        if node.get("literal", {}).get("kind") == "NULL_LITERAL":
            self._emit(vm.NULL)
            return "null"
        if (row := _row_of(node)) is not None:
            sort = self.terms.sort_of(sql := row_sql(node), "define")
            if sort == "interval" and self.terms.has_months(sql, "define"):
                raise self._refusal(node, "months and years differ in length; between rows, use days or weeks")
            register = vm.THIS_ROW if row == CURRENT else self.register(row, "define")
            self._emit(vm.TERM, register, self.terms.column(sql, "define"))
            if sort == "big":
                self._emit(vm.REST, register, self.terms.column(f"({sql}) & {vm.LOW_BITS - 1}", "define"))
            return "number" if sort == "big" else sort
        if reference := node.get("reference"):
            self.is_nested |= bool(reference.nested)
            operation = {"closes": vm.CLOSES, "inside": vm.INSIDE}.get(reference.nested, vm.TOTAL)
            self._emit(operation, self.register(reference.tally, "define"))
            return "number"
        return self._function(node) if node["class"] == "FUNCTION" else self._operator(node)

    def _operator(self, node: Tree) -> Sort:
        kind = node["type"]
        if kind in _REWRITES:
            return self._value(filled(_REWRITES[kind], **{f"{key}_": child for key, child in node.items()}))
        if kind in _CHAINS:
            return self._chain(_CHAINS[kind], node["children"], node)
        if kind == "COMPARE_IN":
            value, *options = node["children"]
            return self._chain(vm.OR, [filled("a = b", a=value, b=option) for option in options], node)
        if kind in _COMPARISONS:
            sort = self._common([self._value(node["left"]), self._value(node["right"])], node)
            self._emit(*_COMPARISONS[kind], sort == "text")
            return "number"
        if kind == "CASE_EXPR":
            sorts = []
            for check in node["case_checks"]:
                self._truth(check["when_expr"])
                sorts.append(self._value(check["then_expr"]))
            sorts.append(self._value(node["else_expr"]))
            for _ in node["case_checks"]:
                self._emit(vm.IF)
            return self._common(sorts, node)
        if kind == "OPERATOR_NOT":
            self._truth(node["children"][0])
        elif kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            self._value(node["children"][0])
            self._emit(vm.IS_NULL)
        else:
            raise self._unknown(node, "a cast" if kind == "OPERATOR_CAST" else "this")
        if kind != "OPERATOR_IS_NULL":
            self._emit(vm.NOT)
        return "number"

    def _truth(self, node: Tree) -> Sort:
        """As in DuckDB, any number but 0 counts as true."""
        if self._value(node) not in ("number", "null"):
            raise self._refusal(node, "this must be true or false")
        if node.get("class") not in ("COMPARISON", "CONJUNCTION", "BETWEEN"):
            self._emit(vm.TRUTH)
        return "number"

    def _function(self, node: Tree) -> Sort:
        name, arguments = node["function_name"].lower(), arguments_of(node)
        if name in _CHAINS:
            return self._chain(_CHAINS[name], arguments, node)
        if name not in (*_UNARY, *_BINARY, "epoch"):
            raise self._unknown(node, "LIKE" if "~~" in name else name)
        sorts = ["number" if sort == "null" else sort for sort in map(self._value, arguments)]
        if name == "epoch" and sorts[0] in ("interval", "time", "date"):
            self._emit(vm.SCALE, 1_000_000)
            return "number"
        if name in _UNARY and sorts in (["number"], ["interval"]):
            self._emit(_UNARY[name])
            return "interval" if sorts == ["interval"] else "number"
        if name in _BINARY and len(sorts) == 2:
            self._emit(_BINARY[name])
            if sorts == ["date", "date"]:
                self._emit(vm.SCALE, _DAY)
            if sorts in (["number", "number"], ["date", "date"]):
                return "number"
            if result := _TIMED.get((sorts[0], name, sorts[1])):
                return result
        raise self._refusal(node, f"between rows, {name} cannot take {' and '.join(sorts)}")

    def _chain(self, operation: int, operands: Sequence[Tree], node: Tree) -> Sort:
        value = self._truth if operation in (vm.AND, vm.OR) else self._value
        sort = self._common([value(operand) for operand in operands], node)
        for _ in operands[1:]:
            self._emit(operation, 0, sort == "text")
        return sort

    def _common(self, sorts: Sequence[Sort], node: Tree) -> Sort:
        distinct = sorted(set(sorts) - {"null"})
        if distinct == ["date", "time"]:
            return "time"
        if len(distinct) > 1:
            raise self._refusal(node, f"this mixes {' and '.join(distinct)}; cast one of them")
        return distinct[0] if distinct else "null"

    def _unknown(self, node: Tree, what: str) -> ClauseError:
        return self._refusal(
            node, f"{what} cannot take an aggregate, or values from different rows of a match, in define"
        )


def _row_of(node: Tree) -> Tally | None:
    """The one row of a match whose cells it uses, if that is all that it uses."""
    rows = {reference.tally if reference.cell else None for reference in references_in(node)} or {CURRENT}
    return rows.pop() if len(rows) == 1 else None
