"""The example flows that ship with the workbench."""

from pathlib import Path

from workbench.core.base.errors import FlowError, suggest

FIRST = "tour"
"""What a first start shows."""

_PACKAGE = Path(__file__).resolve().parent
SHIPPED = _PACKAGE if (_PACKAGE / "flows").is_dir() else _PACKAGE.parent
"""Holds flows, assets and docs: the package itself once installed, and otherwise the checkout."""
FOLDER = SHIPPED / "flows"


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.iterdir()) if path.suffix in (".json", ".mmdl")}


def locate(flow: str | Path) -> Path:
    """A flow file, or else the example of that name."""
    path = Path(flow)
    if path.is_file() or len(path.parts) != 1:
        return path
    if path.suffix in ("", ".json", ".mmdl") and path.stem in examples():
        return examples()[path.stem]
    if not path.suffix and not path.exists():
        raise FlowError(f'no flow file or example "{flow}"{suggest(path.name, examples())}')
    return path
