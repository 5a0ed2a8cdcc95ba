"""Messages that name their schema in a registry: a zero byte, the schema's number in four more, and Avro or JSON."""

import datetime
import io
import json
from base64 import b64encode
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.box.secrets import UNENCRYPTED, Destination, address_in, check_encrypted
from workbench.streams.feeds import web
from workbench.streams.reading.values.spellings import looks_like_date

FIELD = "registry"

_HEAD, _MOST_BYTES, _MOST_SCHEMAS, _DEEPEST = 5, 10_000_000, 1000, 10
_SAMPLES = {
    **dict.fromkeys(("int", "long"), 1),
    **dict.fromkeys(("float", "double", "decimal"), 0.5),
    **dict.fromkeys(("timestamp-millis", "timestamp-micros"), "2000-01-01T00:00:00+00:00"),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), "2000-01-01T00:00:00"),
    **dict.fromkeys(("time-millis", "time-micros", "string"), "a"),
    "boolean": True,
    "date": "2000-01-01",
    "array": ["a"],
}
"""A value that is read as each type of Avro's. Any other is text."""


class Undecodable(Exception):
    """One message is at fault, rather than the registry or the flow."""


def is_framed(data: bytes) -> bool:
    """No text starts with two zeros, even in UTF-16, and no schema has the number 0."""
    return data.startswith(b"\0\0") and len(data) > _HEAD and any(data[2:_HEAD])


def json_in(data: bytes, registry: "Registry | None") -> bytes:
    """JSON needs no registry. Raises Undecodable, web.Transient or BoxError."""
    if registry is not None:
        return registry.as_json(data)
    if not data[_HEAD:].lstrip().startswith((b'{"', b"{\n", b"{ ", b"[{")):
        raise Undecodable("its schema is in a registry, and registry is not set")
    return data[_HEAD:]


class Registry:
    """An address may hold a user and password, so only its origin is ever shown."""

    def __init__(self, written: str) -> None:
        self._avro: Any = from_extra("fastavro", "kafka")
        address = address_in(written, FIELD).strip()
        if not web.is_address(address):
            raise BoxError("registry must be an address such as https://example.org:8081", FIELD)
        parts, destination = urlsplit(address), Destination.of_url(address)
        login, _, server = parts.netloc.rpartition("@")
        check_encrypted(written, destination, FIELD)
        self._address = f"{parts.scheme}://{server}{parts.path.rstrip('/')}"
        self._headers = {"Authorization": f"Basic {b64encode(unquote(login).encode()).decode()}"} if login else {}
        how = f" with a password{UNENCRYPTED if destination.is_exposed else ''}" if login else ""
        self.use = f"asks {web.origin_of(self._address)} for schemas{how}"
        self._schemas: dict[int, Any] = {}
        """Parsed, or None for one of JSON, or else why there is none."""

    def as_json(self, data: bytes) -> bytes:
        if (schema := self._schema(data)) is None:
            return data[_HEAD:]
        return json.dumps(self._decoded(data, schema), default=_plain, ensure_ascii=False).encode()

    def sample(self, data: bytes) -> bytes | None:
        """JSON with the types of an Avro record's schema, whichever of the record's own values are missing."""
        if not isinstance(schema := self._schema(data), dict) or schema["type"] != "record":
            return None
        return json.dumps(_sample(schema, self._decoded(data, schema), schema["__named_schemas"], 0)).encode() + b"\n"

    def _decoded(self, data: bytes, schema: Any) -> Any:
        try:
            value = self._avro.schemaless_reader(file := io.BytesIO(data[_HEAD:]), schema)
        except Exception as error:  # fastavro has no error of its own for this
            raise Undecodable(f"it does not fit its schema ({type(error).__name__})") from None
        if file.read(1):
            raise Undecodable("it is longer than its schema allows")
        return value

    def _schema(self, data: bytes) -> Any:
        if (number := int.from_bytes(data[1:_HEAD])) not in self._schemas:
            if len(self._schemas) >= _MOST_SCHEMAS:
                self._schemas.clear()
            self._schemas[number] = self._fetched(number)
        if isinstance(schema := self._schemas[number], Undecodable):
            raise Undecodable(*schema.args)
        return schema

    def _fetched(self, number: int) -> Any:
        """A registry that lacks the very first schema is taken for the wrong one."""
        try:
            entry = self._entry(f"schemas/ids/{number}")
            if (kind := entry.get("schemaType", "AVRO")) not in ("AVRO", "JSON"):
                raise BoxError(f"schema {number} is {kind!s:.20}; only Avro and JSON can be read", FIELD)
            return None if kind == "JSON" else self._parsed(entry, {}, set())
        except web.Refused as refusal:
            if refusal.status != 404 or not self._schemas:
                raise BoxError(f"asked for schema {number}, {refusal}", FIELD) from None
            return Undecodable(f"the registry has no schema {number}")
        except BoxError:
            raise
        except Exception as error:
            raise BoxError(f"the registry's schema {number} cannot be used: {error!s:.200}", FIELD) from None

    def _parsed(self, entry: dict[str, Any], named: dict[str, Any], seen: set[str]) -> Any:
        for it in entry.get("references") or ():
            if (path := f"subjects/{quote(it['subject'], safe='')}/versions/{int(it['version'])}") not in seen:
                seen.add(path)
                self._parsed(self._entry(path), named, seen)
        return self._avro.parse_schema(json.loads(entry["schema"]), named)

    def _entry(self, path: str) -> dict[str, Any]:
        return json.loads(web.request(f"{self._address}/{path}", self._headers, most_bytes=_MOST_BYTES))


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value.hex() if isinstance(value, bytes) else str(value)


def _sample(schema: Any, value: Any, named: dict[str, Any], depth: int) -> Any:
    if isinstance(schema, list):
        kinds = [_sample(it, value, named, depth) for it in schema if it != "null"]
        return kinds[0] if len(kinds) == 1 else 0.5 if all(type(it) in (int, float) for it in kinds) else "a"
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    if schema["type"] == "map":
        return {key: _sample(schema["values"], it, named, depth + 1) for key, it in (value or {}).items()}
    if schema["type"] == "record":
        if depth > _DEEPEST:
            return None
        others = {name: it for name, it in named.items() if name != schema["name"]}  # it may hold itself
        own = value if isinstance(value, dict) else {}
        return {it["name"]: _sample(it["type"], own.get(it["name"]), others, depth + 1) for it in schema["fields"]}
    if isinstance(value, str) and looks_like_date(value):
        return value
    return _SAMPLES.get(schema.get("logicalType"), _SAMPLES.get(schema["type"], "a"))
