"""A history's columns may grow in number and widen in type. Rows that are on disk are converted as they are read."""

import pyarrow as pa

from workbench.core.rows.columns import as_text, is_blank, is_number


def wider(one: pa.Field, other: pa.Field) -> pa.Field | None:
    """The column that can hold the values of both, if either can."""
    if is_blank(one) or is_blank(other):
        return other if is_blank(one) else one
    for narrow, wide in ((one, other), (other, one)):
        is_code = wide.type == pa.string() and (is_number(narrow.type) or narrow.type == pa.bool_())
        if narrow.type == wide.type or is_code or (is_number(narrow.type) and wide.type == pa.float64()):
            return wide
    return None


def conformed(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A column that the rows lack has no values."""

    def values(column: pa.Field) -> pa.Array:
        if column.name not in rows.schema.names or (given := rows.column(column.name)).null_count == len(rows):
            return pa.nulls(len(rows), column.type)
        return as_text(given) if column.type == pa.string() else given.cast(column.type, safe=False)

    return pa.record_batch(list(map(values, schema)), schema=schema)
