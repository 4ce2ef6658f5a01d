"""A real PostgreSQL server of the tests' own, on loopback, in a directory that goes when it does."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.processes import family

REQUIRE_VARIABLE = "TILEWRIGHT_REQUIRE_POSTGRES"
USER = "tilewright"


def find_programs():
    """The directory of the newest server's programs, or None. Debian keeps them off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    def __init__(self, programs, home):
        self._programs, self._home = programs, home
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(home, self._user)
        (home / "password").write_text(self.password)
        (home / "password").chmod(0o644)
        login = ("-U", USER, "--auth=password", "--pwfile=password")
        self._run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        with (home / "data/postgresql.conf").open("a") as settings:
            # Without fsync a commit still survives a crash of the server, though not of the machine.
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                "fsync = off\nmax_connections = 300\n"
            )

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._home, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    @property
    def is_running(self):
        return (self._home / "data/postmaster.pid").exists()

    def start(self):
        if not self.is_running:
            self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash, with recovery at the next start; `fast` is a clean shutdown."""
        if self.is_running:
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    @contextmanager
    def frozen(self):
        """All of the server's processes are stopped meanwhile, and their sockets stay open."""
        leader = int((self._home / "data/postmaster.pid").read_text().split()[0])
        os.kill(leader, signal.SIGSTOP)
        try:
            self._signal(leader, signal.SIGSTOP)
            yield
        finally:
            self._signal(leader, signal.SIGCONT)

    def _signal(self, leader, number):
        for pid in reversed(family(leader)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def url(self, database):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement):
        import psycopg

        self.start()
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        """Yields the URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_postgres():
    """Yields a `Postgres`. Needs `find_programs()` to find one."""
    with tempfile.TemporaryDirectory(prefix="tilewright-postgres-") as home:
        server = Postgres(find_programs(), Path(home))
        try:
            server.start()
            yield server
        finally:
            server.stop()
