"""Looking into the state that a scene's checkpoint has of the box "it", and changing it."""

import zipfile

import numpy as np
import pyarrow as pa

from workbench.core.base.state import Bulk
from workbench.core.checkpoints.packing import pack, unpack
from workbench.core.checkpoints.store import Store, key_of


def newest(scene):
    """The checkpoint's file, the place of "it" among the boxes, and its tree in the present format."""
    store = Store(scene / "saved")
    try:
        head = store.heads[number := max(store.heads)]
        tree = unpack(store.states(number)["it"], store.fetch, head.bulk)
    finally:
        store.close()
    return scene / "saved" / f"{number:09}.checkpoint", list(head.boxes).index("it"), tree


def rewrite(scene, change):
    """`change(tree)` edits the tree. The checksums are made anew, so that only the checks on fields can notice."""
    path, at, tree = newest(scene)
    change(tree)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {f"{at}.state": pack(tree)[0]}).items():
            archive.writestr(name, data)


def fields_in(tree):
    """Each field as its name, "TAG: FIELD", the dictionary that holds it, and its key there."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if "/" in str(key):
            yield from ((f"{key.rpartition('/')[0]}: {field}", value, field) for field in list(value))
        yield from fields_in(value)


def changing(field, change):
    """An edit for `rewrite`, which replaces each value of a field with `change(value)`."""

    def edit(tree):
        for name, fields, key in list(fields_in(tree)):
            if name == field:
                fields[key] = change(fields[key])

    return edit


def has_parts(value):
    return any(fields_in(value)) or (isinstance(value, dict) and any("/" in key for key in value))


def zeroed(value):
    if isinstance(value, np.ndarray):
        return np.zeros_like(value)
    if isinstance(value, pa.Array | pa.RecordBatch):
        return value.slice(0, 0)
    if isinstance(value, dict):
        return {"keys": [], "values": []}
    return None if isinstance(value, Bulk) else type(value)()


def is_zero(value):
    return plain(value) == plain(zeroed(value))


def plain(tree):
    """Comparable with ==."""
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(plain, tree))
    if isinstance(tree, np.ndarray):
        return str(tree.dtype), tree.shape, repr(tree.tolist())
    if isinstance(tree, pa.Array | pa.RecordBatch):
        return repr(tree.to_pylist())
    return tree.key or key_of(tree.read()) if isinstance(tree, Bulk) else "nan" if tree != tree else tree


def misshapen(value):
    """Values that no field which holds `value` may hold."""
    yield [[{}]]
    if isinstance(value, np.ndarray):
        yield value[..., None]
        yield np.zeros(value.shape, np.complex64)


def garbled(value, draws):
    """Of the same type, but with other contents or another length."""
    if isinstance(value, np.ndarray | list) and len(value) and draws.random() < 0.75:
        at = draws.integers(len(value))
        value = value.copy()
        if isinstance(value, np.ndarray) and value.dtype.names:
            name = draws.choice(value.dtype.names)
            value[name] = garbled_in_place(value[name].copy(), draws)
        elif isinstance(value, np.ndarray):
            garbled_in_place(value, draws)
        elif not has_parts(value[at]):
            value[at] = garbled(value[at], draws)
        return value
    if isinstance(value, np.ndarray | list | pa.Array | pa.RecordBatch | bytes | str):
        return value[: len(value) // 2]
    if isinstance(value, dict) and "values" in value and not has_parts(value):
        return value | {"values": garbled(value["values"], draws)}
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return int(draws.choice([-1, value + 1, 2 * value + 7, 2**31 - 1]))
    return float(draws.choice([np.nan, np.inf, -1.0, 1e300])) if isinstance(value, float) else value


def garbled_in_place(array, draws):
    if array.size:
        chosen = draws.random(array.shape) < draws.choice([0.1, 1])
        chosen.flat[draws.integers(array.size)] = True
        kind, entry = array.dtype.kind, array[chosen][0].item()
        array[chosen] = np.array(garbled(entry, draws) if kind in "biuf" else entry).astype(array.dtype)
    return array
