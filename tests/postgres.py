"""A PostgreSQL server of one's own, on loopback, for tests and scripts. It needs no pytest."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "hunter2"


def programs():
    """The folder of the server's programs, which Debian keeps off the path, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Server:
    """Use it in `with`. It asks for a password. PostgreSQL refuses to run as root, so it then runs as nobody."""

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._user = {}
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            self._user = {"user": "nobody", "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._call("initdb", "-U", "me", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    @property
    def is_running(self):
        return (self._folder / "data" / "postmaster.pid").exists()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c max_prepared_transactions=2"
        if not self.is_running:
            self._call("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash, so it recovers when it is started again."""
        if self.is_running:
            self._call("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self):
        self.start()
        name = f"db{secrets.token_hex(4)}"
        Database(self, "postgres").run(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _call(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=120, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr


class Database:
    """`url` has the password, and `bare_url` does not."""

    def __init__(self, server, name):
        self.server = server
        self.url, self.bare_url = (
            f"postgresql://{it}@127.0.0.1:{server.port}/{name}" for it in (f"me:{PASSWORD}", "me")
        )

    def connect(self, **options):
        import psycopg

        return psycopg.connect(self.url, **options)

    def run(self, statements):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None
