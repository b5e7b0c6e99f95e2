"""A throwaway Redis server on loopback."""

import contextlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

START_TIMEOUT = 20


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PrivateRedis:
    """Runs `redis-server` or `valkey-server` from PATH, with extra command-line `arguments`."""

    ready_line = b"eady to accept connections"

    def __init__(self, *arguments: str) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.directory = Path(tempfile.mkdtemp(prefix="redisops-"))
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop(keep_data=False)
        shutil.rmtree(self.directory)

    def command(self, program: str) -> list[str]:
        return [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._arguments]

    def start(self) -> None:
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if program is None:
            raise RuntimeError("A private Redis needs redis-server or valkey-server on PATH.")
        log = self.directory / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                self.command(program), cwd=self.directory, stdout=output, stderr=output
            )
        deadline = time.monotonic() + START_TIMEOUT
        # The log shows that this server took the port; a connection could be to somebody else's.
        while self.ready_line not in log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(keep_data=False)
                raise RuntimeError(f"Redis did not start:\n{log.read_text()}")
            time.sleep(0.005)

    def stop(self, *, keep_data: bool = True) -> None:
        """Stop the server. With `keep_data`, the next `start()` has what it held."""
        process, self._process = self._process, None
        if process is None:
            return
        if keep_data:
            with socket.create_connection(("127.0.0.1", self.port), START_TIMEOUT) as connection:
                connection.sendall(b"SAVE\r\n")
                if not (reply := connection.recv(512)).startswith(b"+OK"):
                    self._process = process
                    raise RuntimeError(f"Redis did not save its data: {reply.decode().strip()}")
        else:
            (self.directory / "dump.rdb").unlink(missing_ok=True)
        process.kill()
        process.wait()

    @contextlib.contextmanager
    def stopped(self, *, keep_data: bool = True) -> Iterator[None]:
        """Inside the block, connections are refused."""
        self.stop(keep_data=keep_data)
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Inside the block, commands time out. Those already sent run afterwards."""
        if (process := self._process) is None:
            raise RuntimeError("The server is not running.")
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)
