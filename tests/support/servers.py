"""Private database servers. Each listens only on a socket in a private folder."""

import contextlib
import getpass
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import eventually


def program(name):
    if (found := shutil.which(name)) is None:
        raise RuntimeError(f"{name} is not on PATH. `make test` and `make test-all` find or install it.")
    return Path(found)


class _Home:
    """A server's folder, and the user that it runs as: most of them will not run as root."""

    def __init__(self, directory, may_be_root):
        self.path = Path(directory)
        self._launching = {"cwd": directory}
        if os.geteuid() == 0 and not may_be_root:
            shutil.chown(directory, "nobody")
            self._launching["user"] = "nobody"

    def run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self._launching)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextlib.contextmanager
    def serving(self, *command, ready, stop=signal.SIGKILL):
        log = self.path / "log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, **self._launching)
        try:
            eventually(lambda: ready in log.read_text() or process.poll() is not None, 60, log.read_text)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.send_signal(stop)
            process.wait()


@contextlib.contextmanager
def _new_home(name, *, may_be_root=False):
    with tempfile.TemporaryDirectory(prefix=f"redisops-{name}-") as directory:
        yield _Home(directory, may_be_root)


@contextlib.contextmanager
def private_postgres(*settings):
    """Yield the connection settings of a new server, as the others here do."""
    programs = program("initdb").resolve().parent
    with _new_home("pg") as home:
        initialising = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale"]
        home.run(programs / "initdb", "-D", "data", *initialising)
        command = [programs / "postgres", "-D", "data", "-k", home.path, "-h", ""]
        for setting in ("max_connections=300", *settings):
            command += ["-c", setting]
        with home.serving(*command, ready="ready to accept", stop=signal.SIGQUIT):
            yield {"HOST": str(home.path), "USER": "postgres"}


@contextlib.contextmanager
def pooled_postgres(*settings):
    """pgbouncer in transaction mode. It wipes a session after each transaction, so relying on one fails."""
    with private_postgres(*settings) as postgres, _new_home("pgbouncer") as home:
        (home.path / "pgbouncer.ini").write_text(
            f"""
            [databases]
            * = host={postgres["HOST"]} user={postgres["USER"]}
            [pgbouncer]
            unix_socket_dir = {home.path}
            listen_port = 5432
            auth_type = any
            pool_mode = transaction
            server_reset_query_always = 1
            server_round_robin = 1
            default_pool_size = 50
            max_client_conn = 300
            """
        )
        with home.serving(program("pgbouncer"), "pgbouncer.ini", ready="process up"):
            yield postgres | {"HOST": str(home.path)}


@contextlib.contextmanager
def private_mariadb():
    with _new_home("mariadb") as home:
        options = ["--no-defaults", f"--datadir={home.path}/data", "--innodb-log-file-size=16M"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--debug-no-sync"]
        home.run(program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal")
        socket = f"{home.path}/socket"
        options += [f"--socket={socket}", "--skip-networking", "--character-set-server=utf8mb4"]
        with home.serving(program("mariadbd"), *options, ready="ready for connections"):
            yield {"HOST": socket}


@contextlib.contextmanager
def private_mysql():
    mysqld = program("ibd2sdi").resolve().with_name("mysqld")  # The one on PATH may be MariaDB's.
    # It comes from conda-forge, into a folder that another user may not see into.
    with _new_home("mysql", may_be_root=True) as home:
        options = ["--no-defaults", f"--datadir={home.path}/data", f"--user={getpass.getuser()}"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--skip-log-bin"]
        home.run(mysqld, *options, "--initialize-insecure")
        socket = f"{home.path}/socket"
        options += [
            f"--socket={socket}",
            "--skip-networking",
            "--mysqlx=OFF",
            "--character-set-server=utf8mb4",
        ]
        with home.serving(mysqld, *options, ready="ready for connections"):
            yield {"HOST": socket}
