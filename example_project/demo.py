"""Run the shop under supervisord, on SQLite and a private Redis, until Ctrl-C."""

import argparse
import fcntl
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO
from urllib.parse import quote

import django
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.db import connections

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(sys.executable).parent
USERNAME = "demo"
START_SECONDS = 120
# Logs show that our own processes are up; whatever answers on a port could be somebody else's.
READY_LINES = {
    "redis": "eady to accept connections",
    "web": "Uvicorn running on",
    "relay": " started: ",
    "visits": " started: ",
    "queues": " started: ",
    "celery": " ready.",
}

stop_signals: list[int] = []


def port_number(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError("a port is from 0 to 65535")
    return int(text)


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def lock_folder(var: Path) -> IO[str]:
    var.mkdir(parents=True, exist_ok=True)
    lock = (var / "demo.lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pid_file = shlex.quote(str(var / "supervisord.pid"))
        sys.exit(f"The demo is already running. Stop it with Ctrl-C, or with: kill $(cat {pid_file})")
    return lock


def load_secrets(var: Path) -> dict[str, str]:
    file = var / "secrets.json"
    if not file.exists():
        sizes = {"key": 32, "redis": 16, "login": 6}
        file.write_text(json.dumps({name: secrets.token_hex(size) for name, size in sizes.items()}))
    return json.loads(file.read_text())


def configure(var: Path, secret: dict[str, str], port: int) -> None:
    """Write Redis's configuration, and set the environment that every process inherits."""
    redis = shutil.which("redis-server") or shutil.which("valkey-server")
    if redis is None:
        sys.exit("The demo needs redis-server or valkey-server on PATH. `make demo` installs one.")
    redis_port = free_port()
    (var / "redis.conf").write_text(
        f"bind 127.0.0.1\nport {redis_port}\nrequirepass {secret['redis']}\nappendonly yes\nsave ''\n"
    )
    for name in list(os.environ):  # These could point at the developer's own servers.
        if name.startswith(("SHOP_", "CELERY_", "DJANGO_", "UVICORN_")):
            del os.environ[name]
    os.environ.update(
        PATH=f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        PYTHONUNBUFFERED="1",
        DJANGO_SETTINGS_MODULE="config.settings",
        DEMO_REDIS=redis,
        UVICORN_PORT=str(port),
        SHOP_VAR=str(var),
        SHOP_SECRET_KEY=secret["key"],
        SHOP_DATABASE_URL=f"sqlite:///{quote(str(var / 'shop.sqlite3'))}",
        SHOP_REDIS_URL=f"redis://:{secret['redis']}@127.0.0.1:{redis_port}/0",
        SHOP_VISIT_DELAY="5",
    )


def prepare_database(password: str) -> None:
    django.setup()
    from shop.models import Product

    call_command("migrate", verbosity=0)
    if not Product.objects.exists():
        call_command("loaddata", "products", verbosity=0)
    rights = {"is_active": True, "is_staff": True, "is_superuser": True, "email": "demo@example.com"}
    user, _ = get_user_model().objects.update_or_create(username=USERNAME, defaults=rights)
    if not user.check_password(password):  # Setting it again would log the user out.
        user.set_password(password)
        user.save()
    connections.close_all()


def wait_until_ready(supervisord: subprocess.Popen[bytes], logs: dict[str, Path]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not stop_signals:
        late = [name for name, line in READY_LINES.items() if line not in logs[name].read_text()]
        if not late:
            return
        crashed = "exited: " in logs["supervisord"].read_text()
        if crashed or supervisord.poll() is not None or time.monotonic() > deadline:
            tails = [f"--- {logs[name]}\n{logs[name].read_text()[-1500:]}" for name in ["supervisord", *late]]
            sys.exit("\n".join([*tails, f"These did not start: {', '.join(late)}."]))
        time.sleep(0.1)


def supervise(var: Path, lock: IO[str], banner: str) -> None:
    logs = {name: var / f"{name}.log" for name in ["supervisord", *READY_LINES]}
    for log in logs.values():
        log.write_text("")
    with tempfile.TemporaryDirectory(prefix="shop-") as folder:  # var/ may be too deep for a socket's path.
        os.environ["DEMO_SOCKET"] = control = f"{folder}/supervisor.sock"
        supervisord = subprocess.Popen(
            [sys.executable, "-m", "supervisor.supervisord", "--configuration", HERE / "demo.conf"],
            stdin=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],  # The folder stays locked even if this script is killed.
            start_new_session=True,  # A closing terminal's SIGHUP would make it restart.
        )
        try:
            wait_until_ready(supervisord, logs)
            if not stop_signals:
                status = shlex.join([str(PROGRAMS / "supervisorctl"), "-s", f"unix://{control}", "status"])
                print(f"{banner}  Logs       {var}\n  Processes  {status}\n\nCtrl-C stops it.", flush=True)
            while not stop_signals and supervisord.poll() is None:
                time.sleep(0.1)
        finally:
            supervisord.terminate()
            supervisord.wait()
    if supervisord.returncode and not stop_signals:
        sys.exit(f"supervisord ended with status {supervisord.returncode}. See {logs['supervisord']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=port_number, default=8000, help="if it is taken, a free one is used")
    parser.add_argument("--var", type=Path, default=HERE / "var", help="the folder for data and logs")
    arguments = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: stop_signals.append(number))
    os.umask(0o077)

    var, port = arguments.var.expanduser().resolve(), free_port(arguments.port)
    with lock_folder(var) as lock:
        print("Starting the shop...", flush=True)
        secret = load_secrets(var)
        configure(var, secret, port)
        prepare_database(secret["login"])
        banner = f"\n  Shop       http://127.0.0.1:{port}/\n  Login      {USERNAME} / {secret['login']}\n"
        supervise(var, lock, banner)
    print("\nThe shop has stopped.")


if __name__ == "__main__":
    main()
