import gc
import json
import os
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

from tests.harness import sized
from tests.postgres import Server, programs
from tests.streams.brokers import Mosquitto, installed
from workbench.core.base.kernels import load_kernels

os.environ["QT_QPA_PLATFORM"] = "offscreen"
gc.set_threshold(20_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=sized(35, 60))
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """What outlives a test is mostly numba's and pytest's. Going through it at each collection is slow."""
    gc.collect()
    gc.freeze()
    return (yield)


@pytest.fixture(scope="session", autouse=True)
def kernels_shared_out(request, tmp_path_factory):
    """Before the whole suite, or else both processes would compile the same ones at once."""
    if hasattr(request.config, "workerinput") and len(request.session.items) > 1000:
        for module in sorted(name for name in sys.modules if name.startswith("workbench.")):
            with suppress(FileExistsError):
                (tmp_path_factory.getbasetemp().parent / module).mkdir()
                load_kernels(module)


@pytest.fixture(autouse=True)
def own_settings(tmp_path_factory, monkeypatch):
    """No test sees the secrets or the leave of the user, or of another test."""
    folder = tmp_path_factory.getbasetemp() / "settings" / uuid.uuid4().hex
    monkeypatch.setenv("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME", str(folder))


@pytest.fixture
def data():
    if not os.environ.get("WORKBENCH_DATA"):
        pytest.skip("WORKBENCH_DATA does not name a folder of public data sets")
    return Path(os.environ["WORKBENCH_DATA"]).absolute()


@pytest.fixture
def server(monkeypatch):
    """A web server on loopback. It answers with each of `statuses` in turn, and then with 200."""
    monkeypatch.setattr("workbench.streams.alerts.webhook.PAUSES", (0.01, 0.01))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            it.posts.append((self.path, self.headers["Content-Type"], body))
            it.may_answer.wait(10)
            self.send_response(it.statuses.pop(0) if it.statuses else 200)
            for name, value in it.headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as it:
        it.posts, it.statuses, it.may_answer, it.address = (
            [],
            [],
            threading.Event(),
            f"http://127.0.0.1:{it.server_port}",
        )
        it.headers = {"Location": "/elsewhere"}
        it.may_answer.set()
        threading.Thread(target=it.serve_forever, args=(0.01,)).start()
        yield it
        it.may_answer.set()
        it.shutdown()


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg")
    if not programs():
        pytest.skip("PostgreSQL's server is not installed")
    with Server() as it:
        yield it


@pytest.fixture
def postgres(postgres_server):
    """An empty database."""
    return postgres_server.new_database()


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(installed(), tmp_path)
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture
def small_budget(monkeypatch):
    """A few thousand rows that are held or sorted then go to disk."""
    monkeypatch.setattr("workbench.core.history.held_rows.BUDGET", 20_000)
    monkeypatch.setattr("workbench.core.history.sorting._BLOCK_BYTES", 8000)


@pytest.fixture(autouse=True)
def no_leaked_threads():
    """The thread pool has a few that last as long as the process, and are idle between runs."""
    before = set(threading.enumerate())
    yield
    for thread in {it for it in threading.enumerate() if not it.name.startswith("pool_")} - before:
        while not thread.is_alive() and thread in threading.enumerate():  # another is in the midst of starting it
            time.sleep(0.001)
        thread.join(5)
        assert not thread.is_alive(), f"{thread.name} is still running"


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """An empty folder for plug-ins. Any that the test installs are taken out of the catalog afterwards."""
    from workbench.plugins import discovery

    monkeypatch.delenv(discovery.VARIABLE, raising=False)
    (folder := tmp_path / "plugins").mkdir()
    yield folder
    discovery.install(discovery.Found())
