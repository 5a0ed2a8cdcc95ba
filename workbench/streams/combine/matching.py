"""What join and lookup share: which columns of two streams must be equal."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.box.params import param
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import holds_fields, is_blank, is_number, is_time, require, type_name
from workbench.core.rows.sampling import MARK

KeyGuess = Literal["likely", "shared"]

_IDENTIFIER = re.compile(r"(?:^|_)(?:id|key|uuid|code|sku|no|nr|number)$")
_PADDED_NUMBER = r"^(0\d+|\s+\d+\s*|\d+\s+|\d+\.\d*0)$"
_PERIOD = re.compile(r"(?:^|_)(?:year|quarter|month|week|day|date|hour|time|period)$")
_MEASURE = re.compile(
    r"(?:^|_)(?:amount|amt|price|cost|total|sum|mean|value|qty|quantity|count|score|balance|revenue|sales)$"
)


def key_guess_param() -> Any:
    help = "An unset key is the columns that are likely to identify rows, or all that the two share."
    return param("likely", help, rare=True)


class Key(NamedTuple):
    """Its columns on either side. Those that are `left_out` of a guess are on both sides, and may be part of it."""

    ours: list[str]
    theirs: list[str]
    left_out: Sequence[str] = ()
    texts: Sequence[tuple[int, str]] = ()
    """The side, 0 or 1, and the name of each column of text that a guess compares with numbers."""

    def check_spelling(self, side: int, rows: pa.RecordBatch) -> None:
        for name in (name for its, name in self.texts if its == side):
            if len(odd := rows.column(name).filter(pc.match_substring_regex(rows.column(name), _PADDED_NUMBER))):
                raise BoxError(
                    f'the guessed key compares "{name}" with numbers, which "{odd[0]}" would not equal; read both '
                    "as text or both as numbers, or set key",
                    "key",
                )

    def found_nothing(self) -> BoxError:
        why = ", which compares text with numbers" if self.texts else ""
        return BoxError(f"no row found a partner by the key that was guessed, {self}{why}; set key", "key")

    def __str__(self) -> str:
        return listing([a if a == b else f"{a} = {b}" for a, b in zip(self.ours, self.theirs, strict=True)])


def key_columns(
    one: Stream,
    other: Stream,
    key: Sequence[str] | None,
    other_key: Sequence[str] | None,
    other_field: str,
    guess: KeyGuess,
    leaves_out: Collection[str] = (),
) -> Key:
    """A guess `leaves_out` "dates" if it has other columns, and "details" if it has an identifier."""
    if key is None and not other_key:
        found = _guessed(one, other, other_field, guess, leaves_out)
    else:
        found = Key(list((other_key if key is None else key) or ()), list(other_key or key or ()))
    require(one, found.ours, "key")
    require(other, found.theirs, other_field if other_key else "key")
    if len(found.theirs) != len(found.ours):
        raise BoxError(f"{other_field} must name as many columns as key", other_field)
    for ours, theirs in zip(map(one.schema.field, found.ours), map(other.schema.field, found.theirs), strict=True):
        zones = {bool(getattr(column.type, "tz", None)) for column in (ours, theirs)}
        if (is_time(ours.type) != is_time(theirs.type) or len(zones) > 1) and not (is_blank(ours) or is_blank(theirs)):
            raise BoxError(
                f'"{ours.name}" is {type_name(ours.type)} in {one.name}, but "{theirs.name}" is '
                f"{type_name(theirs.type)} in {other.name}, so they would never be equal",
                "key",
            )
        if key is None and not other_key and guess == "likely" and is_number(ours.type) != is_number(theirs.type):
            side, text = (1, theirs) if is_number(ours.type) else (0, ours)
            if text.type == pa.string() and not is_blank(text):
                found = found._replace(texts=(*found.texts, (side, text.name)))
    return found


def _guessed(one: Stream, other: Stream, other_field: str, guess: KeyGuess, leaves_out: Collection[str]) -> Key:
    marks = {name for name in one.bookkeeping if name.startswith(MARK) or holds_fields(one.schema.field(name))}
    alike = {_letters(name): name for name in other.schema.names} if guess == "likely" else {}
    partners = {name: name if name in other.schema.names else alike.get(_letters(name)) for name in one.schema.names}
    shared = {ours: theirs for ours, theirs in partners.items() if theirs is not None and ours not in marks}
    names = list(shared)
    if guess == "likely":
        if reference := _reference(one, other, shared, other_field):
            return reference
        names = [it for it in names if not _is_measure(one.schema.field(it), other.schema.field(shared[it]))]
    if not names:
        common = f"only measurements in common ({listing(list(shared))})" if shared else "no column in common"
        raise BoxError(f"{one.name} and {other.name} have {common}; set key and {other_field}", "key")
    kept = [it for it in names if "dates" not in leaves_out or not is_time(one.schema.field(it).type)] or names
    if guess == "likely" and "details" in leaves_out and any(map(_is_identifier, kept)):
        kept = [it for it in kept if _is_identifier(it) or _PERIOD.search(_words(it))]
    return Key(kept, [shared[it] for it in kept], [it for it in names if it not in kept])


def _reference(one: Stream, other: Stream, shared: dict[str, str], other_field: str) -> Key | None:
    """A column such as customer_id that only one side has, with the other's id. The streams' names may settle it."""
    found, named = list[Key](), list[Key]()
    for referring, referred, taken in ((one, other, shared.keys()), (other, one, shared.values())):
        for target in (name for name in referred.schema.names if _words(name) == "id"):
            for name in (it for it in referring.schema.names if it not in taken and _words(it).endswith("_id")):
                pair = Key([name], [target]) if referring is one else Key([target], [name])
                found += [] if _is_named_after(name, referring) else [pair]
                named += [pair] if _is_named_after(name, referred) else []
    if len(named) == 1 or not found:
        return named[0] if named else None
    found += [Key([ours], [theirs]) for ours, theirs in shared.items() if _is_identifier(ours)]
    if len(found) > 1:
        raise BoxError(f"the key may be {' or '.join(map(str, found[:4]))}; set key and {other_field}", "key")
    return found[0]


def _is_named_after(column: str, stream: Stream) -> bool:
    """As category_id is after categories."""
    thing = _letters(column).removesuffix("id")
    return len(thing) > 2 and thing.removesuffix("y") in _letters(stream.name)


def _is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(_words(name)))


def _is_measure(ours: pa.Field, theirs: pa.Field) -> bool:
    words, types = _words(ours.name), (ours.type, theirs.type)
    if _IDENTIFIER.search(words) or _PERIOD.search(words) or not any(map(is_number, types)):
        return False
    return bool(_MEASURE.search(words)) or all(map(pa.types.is_floating, types))


def _words(name: str) -> str:
    """CustomerID gives customer_id."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").casefold()


def _letters(name: str) -> str:
    return _words(name).replace("_", "") or name
