"""Build the wheel, install it away from the checkout, and use it there. The dependencies are this Python's own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def build_and_try():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
        (wheel,) = folder.glob("*.whl")
        subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target", folder / "site", wheel], check=True)
        variables = os.environ | {"PYTHONPATH": str(folder / "site"), "QT_QPA_PLATFORM": "offscreen"}
        subprocess.run([sys.executable, __file__, folder], check=True, cwd=folder, env=variables, timeout=300)
    print(f"{wheel.name} works outside the checkout.")


def try_installed(folder):
    from importlib.metadata import distribution

    from PySide6.QtCore import QSettings

    from workbench import examples
    from workbench.core.run.snapshot import State
    from workbench.gui.app import open_window

    installed = distribution("stream-mining-workbench")
    assert folder / "site" / "workbench" == examples.SHIPPED, f"it uses the files in {examples.SHIPPED}"
    assert installed.read_text("licenses/LICENSE")
    for part, ending in {"workbench": "*.py", "flows": "*.*", "assets": "*.*", "docs": "*.*"}.items():
        copy = examples.SHIPPED if part == "workbench" else examples.SHIPPED / part
        for path in (ROOT / part).rglob(ending):
            assert (copy / path.relative_to(ROOT / part)).is_file(), f"the wheel lacks {path}"
    command = installed.entry_points["workbench"].load()
    for name in examples.examples():
        assert command(["check", name]) == 0, f"the example {name} is not valid"

    def run_flow(window):
        def close_when_over():
            if not controls.is_running:
                states.append(controls.snapshot.state)
                window.close_unasked()

        has_icon.append(not window.windowIcon().pixmap(32).isNull())
        controls = window.tabs.tab.controls
        controls.run_action.trigger()
        controls.updated.connect(close_when_over)

    states, has_icon = [], []
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(folder))
    # Compiling a model's kernels afresh would double the time. The reader's show that kernels work from here.
    flow, sample = folder / "late.mmdl", (examples.SHIPPED / "assets" / "deliveries.csv").as_posix()
    flow.write_text(f"CREATE STREAM s AS RUN read_file USING (path = '{sample}'); SELECT * FROM s WHERE km > 9;")
    assert open_window(flow, run_flow) == 0
    assert has_icon == [True] and states[:1] == [State.DONE], (has_icon, states)


if len(sys.argv) > 1:
    sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    try_installed(Path(sys.argv[1]))
else:
    build_and_try()
