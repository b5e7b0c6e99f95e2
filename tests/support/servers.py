"""Private PostgreSQL and Redis servers."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import redis

from django_redisops.testing.private_redis import PrivateRedis, free_port
from tests.support.waiting import eventually


@contextlib.contextmanager
def private_postgres(*settings):
    """Yield the connection settings of a new server that listens only on a socket in a private folder."""
    initdb = shutil.which("initdb")
    if initdb is None:
        raise RuntimeError("PostgreSQL's initdb is not on PATH. `make test` finds or installs it.")
    programs = Path(initdb).resolve().parent
    with tempfile.TemporaryDirectory(prefix="redisops-pg-") as directory:
        owner = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(directory, "nobody")
            owner["user"] = "nobody"
        data = f"{directory}/data"
        initialise = [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(
            [*initialise, "--no-sync", "--no-locale"], check=True, stdout=subprocess.DEVNULL, **owner
        )
        command = [programs / "postgres", "-D", data, "-k", directory, "-h", ""]
        for setting in ("max_connections=300", *settings):
            command += ["-c", setting]
        log = Path(directory, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, **owner)
        try:
            eventually(lambda: "ready to accept" in log.read_text(), timeout=60, explain=log.read_text)
            yield {"HOST": directory, "USER": "postgres"}
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()


@contextlib.contextmanager
def slot_checking_redis():
    """A Cluster of one node: used like a standalone server, it refuses keys from different slots."""
    with (
        PrivateRedis("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server,
        redis.Redis.from_url(server.url, protocol=2) as client,
    ):
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO"))
        yield server
