"""The statements that write a table. Rows go to a temporary table first, and from there to the target at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.sql.tokens import in_quotes
from workbench.streams.databases.session import ORDINAL, STAGING, Refused, Session, literal

JOURNAL = "workbench_journal"
"""For each recent commit of each run with checkpoints, the digests of the rows that it added."""


class Target:
    """A table on one connection. It is made if need be. All the methods but the constructor need a transaction."""

    def __init__(self, session: Session, table: str, schema: pa.Schema, key: Sequence[str], *, journals: bool) -> None:
        self.session, self._name = session, session.name_of(table)
        self._key, self._columns = list(map(in_quotes, key)), list(map(in_quotes, schema.names))
        self._listed, self._staged = ", ".join(self._columns), 0
        with session.transaction(JOURNAL):
            if not (known := session.columns_of(table)):
                declared = [f"{in_quotes(column.name)} {session.type_of(column)}" for column in schema]
                unique = [f"UNIQUE ({', '.join(self._key)})"] if key else []
                session.run(f"CREATE TABLE {self._name} ({', '.join(declared + unique)})")
            elif extra := [name for name in schema.names if name not in known]:
                raise BoxError(f'table "{table}" has no column {listing(extra)}; it has {listing(known, 20)}', "table")
            if journals and not session.columns_of(JOURNAL):
                session.run(
                    f"CREATE TABLE {JOURNAL} (run text, number bigint, digests text, PRIMARY KEY (run, number))"
                )
            columns = f"CAST(0 AS bigint) AS {in_quotes(ORDINAL)}, {self._listed}"
            session.run(f"CREATE TEMP TABLE {STAGING} AS SELECT {columns} FROM {self._name} LIMIT 0")

    def stage(self, rows: pa.RecordBatch) -> None:
        self.session.load(STAGING, rows.add_column(0, ORDINAL, pa.array(np.arange(len(rows)) + self._staged)))
        self._staged += len(rows)

    def publish(self) -> None:
        """Move the staged rows to the target. Of those with one key, the last counts."""
        run, ordinal = self.session.run, in_quotes(ORDINAL)
        if self._key:
            latest = f"SELECT max({ordinal}) FROM {STAGING} GROUP BY {', '.join(self._key)}"
            run(f"DELETE FROM {STAGING} WHERE {ordinal} IN (SELECT {ordinal} FROM {STAGING} EXCEPT {latest})")
            has_gap = " OR ".join(f"s.{it} IS NULL" for it in self._key)
            self._update(" AND ".join(f"t.{it} = s.{it}" for it in self._key))
            if run(f"SELECT 1 FROM {STAGING} AS s WHERE {has_gap} LIMIT 1"):  # this match can use no index
                same = (f"(t.{it} = s.{it} OR t.{it} IS NULL AND s.{it} IS NULL)" for it in self._key)
                self._update(" AND ".join((f"({has_gap})", *same)))
        run(f"INSERT INTO {self._name} ({self._listed}) SELECT {self._listed} FROM {STAGING} ORDER BY {ordinal}")
        run(f"{self.session.emptying} {STAGING}")

    def refused_among(self, rows: pa.RecordBatch, most: int) -> list[int]:
        """The places of up to `most` rows that the table will not take after those before them. Nothing is kept."""
        self.session.run("SAVEPOINT trial")
        places = list(islice(self._refused(rows, 0), most))
        self.session.run("ROLLBACK TO trial")
        return places

    def _refused(self, rows: pa.RecordBatch, first: int) -> Iterator[int]:
        self.session.run("SAVEPOINT part")
        try:
            self.stage(rows)
            self.publish()
        except Refused:
            self.session.run("ROLLBACK TO part")
            if half := len(rows) // 2:
                yield from self._refused(rows[:half], first)
                yield from self._refused(rows[half:], first + half)
            else:
                yield first
        self.session.run("RELEASE part")

    def _update(self, match: str) -> None:
        if changes := ", ".join(f"{it} = s.{it}" for it in self._columns if it not in self._key):
            self.session.run(f"UPDATE {self._name} AS t SET {changes} FROM {STAGING} AS s WHERE {match}")
        self.session.run(f"DELETE FROM {STAGING} AS s WHERE EXISTS (SELECT 1 FROM {self._name} AS t WHERE {match})")

    def note(self, run: str, number: int) -> None:
        """Put the staged rows in the journal."""
        digests = f"{self.session.joining}({self.session.digest(self._columns)}, ',')"
        self.session.run(f"INSERT INTO {JOURNAL} SELECT {literal(run)}, {number}, {digests} FROM {STAGING}")

    def noted(self, run: str, after: int) -> dict[int, list[str]]:
        found = self.session.run(
            f"SELECT number, digests FROM {JOURNAL} WHERE run = {literal(run)} AND number > {after}"
        )
        return {number: digests.split(",") for number, digests in found}

    def forget(self, run: str, numbers: str) -> None:
        """`numbers` is a test such as "< 5"."""
        self.session.run(f"DELETE FROM {JOURNAL} WHERE run = {literal(run)} AND number {numbers}")

    def take_out(self, digests: Counter[str]) -> None:
        """Delete so many rows with each digest, and leave those that others have added. It reads the whole table."""
        session, place = self.session, self.session.row_id
        session.run("CREATE TEMP TABLE workbench_undone (digest text PRIMARY KEY, times bigint)")
        session.load("workbench_undone", pa.record_batch({"digest": list(digests), "times": list(digests.values())}))
        rows = f"SELECT {place}, {session.digest(self._columns)} AS digest FROM {self._name}"
        rank = f"row_number() OVER (PARTITION BY digest ORDER BY {place} DESC)"
        ranked = f"SELECT r.*, times, {rank} AS copy FROM ({rows}) r JOIN workbench_undone USING (digest)"
        session.run(
            f"DELETE FROM {self._name} WHERE ({place}) IN (SELECT {place} FROM ({ranked}) r WHERE copy <= times)"
        )
        session.run("DROP TABLE workbench_undone")
