"""The columns that are given for a match. DuckDB works them out from the rows and totals that the match remembers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from workbench.core.rows.columns import followed_by
from workbench.core.sql import recognize
from workbench.core.sql.expressions import Expression
from workbench.core.sql.tokens import ClauseError, Token
from workbench.streams.reading.values.arrow_types import plain_values
from workbench.streams.sequences.conditions import Conditions
from workbench.streams.sequences.kept_rows import KeptRows
from workbench.streams.sequences.matcher import FoundRows
from workbench.streams.sequences.references import CURRENT, Reference, Tree, blamed_on

MAX_MEASURES = 200


class Measures:
    """The output has the `leading` columns of a match's row, the measures, and then the `trailing` ones."""

    def __init__(
        self, tokens: Sequence[Token], conditions: Conditions, leading: Sequence[str], trailing: Sequence[str]
    ) -> None:
        """Raises ClauseError."""
        scope, given = conditions.scope, recognize.measures(tokens)
        if len(given) > MAX_MEASURES:
            raise ClauseError(f"there are over {MAX_MEASURES} measures", given[MAX_MEASURES][1][0].start)
        if not (given or leading or trailing):
            raise ClauseError("a match needs a column, such as COUNT(*) AS length", 0)
        self._faults = conditions.terms.faults
        self._variables = pa.array(scope.variables, pa.string())
        self._registers: dict[Reference, int] = {}
        measured: dict[str, Tree] = {}
        fields = []
        for name, expression in given:
            if name.name in leading:
                raise ClauseError(f'the output has a column "{name.name}" already, from by', name.start)
            with blamed_on(expression[0].start, "measures"):
                tree = measured[name.name] = scope.bind(expression, "measures")
                (sql,), references, stream = scope.over_references([tree])
                kind = stream.schema.types[0] if "reference" in tree else Expression(sql, stream, "measures").type
                fields.append(pa.field(name.name, plain_values(pa.nulls(0, kind)).type))
                for it in references.values():
                    is_kept = it.tally.kind != "match_number"
                    self._registers[it] = conditions.register(it.tally, "measures") if is_kept else -1
        before, after = ([Reference(CURRENT, scope.cell(name)) for name in names] for names in (leading, trailing))
        self._registers |= dict.fromkeys((*before, *after), conditions.register(CURRENT, "measures"))
        self._columns: list[Reference | None] = [*before, *(t.get("reference") for t in measured.values()), *after]
        """None where DuckDB is needed."""
        texts, self._inputs, stream = scope.over_references([t for t in measured.values() if "reference" not in t])
        together = ", ".join(f"m{number} := {sql}" for number, sql in enumerate(texts))
        self._query = Expression(f"struct_pack({together})", stream, "measures") if texts else None
        own = [*map(scope.stream.schema.field, leading), *fields]
        self.schema = followed_by(own, list(map(scope.stream.schema.field, trailing)))

    def of(self, found: FoundRows, rows: KeptRows) -> pa.RecordBatch:
        taken: dict[tuple[int, bool], dict[str, pa.Array]] = {}

        def value(reference: Reference) -> pa.Array:
            register, kind = self._registers[reference], reference.tally.kind
            held = found.number if register < 0 else (found.final if reference.is_final else found.running)[:, register]
            if reference.cell is not None:
                if (row := (register, reference.is_final)) not in taken:
                    taken[row] = rows.take(held.astype(np.int64))
                return taken[row][reference.cell.label]
            if kind == "sum":
                return pa.array(held, mask=np.isnan(held))
            return (
                self._variables.take(held.astype(np.int64)) if kind == "classifier" else pa.array(held.astype(np.int64))
            )

        computed = iter(())
        if self._query is not None:
            inputs = {name: value(reference) for name, reference in self._inputs.items()} or {"#": found.number}
            values, faults = self._query.attempt(pa.record_batch(inputs))
            computed = iter(values.flatten())
            self._faults += faults.reasons.to_pylist() if faults else []
        columns = [next(computed) if reference is None else value(reference) for reference in self._columns]
        plain = [
            each if each.type == kind else plain_values(each)
            for each, kind in zip(columns, self.schema.types, strict=True)
        ]
        return pa.record_batch(plain, schema=self.schema)
