"""A file that names a process's stale cache entries, so that another deletes them if that one ends first."""

import contextlib
import json
import logging
import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

from django.core.exceptions import ImproperlyConfigured
from django.core.files import locks

from django_redisops.core.endpoint import Endpoint
from django_redisops.core.keys import digest
from django_redisops.core.private_dir import local_directory

logger = logging.getLogger("django_redisops.cache")


class Journal:
    """Its writer keeps the file locked, so one that can be locked is an orphan."""

    def __init__(self, endpoint: Endpoint, namespace: str) -> None:
        place = [endpoint.options.get(name) for name in ("host", "port", "path", "db")]
        self._stem = f"stale-{digest(repr([*place, namespace]))}"
        self._file: IO[str] | None = None
        self._path = Path()

    @cached_property
    def _directory(self) -> Path | None:
        try:
            return local_directory()
        except (OSError, ImproperlyConfigured) as error:  # A read-only container, say.
            logger.info("Cache writes that fail will be remembered only in memory: %s", error)
            return None

    def append(self, keys: list[str], patterns: list[str]) -> None:
        if self._directory is None or not (keys or patterns):
            return
        with contextlib.suppress(OSError):  # A full disk must not fail a request that only lost its cache.
            if self._file is None:
                self._directory.mkdir(mode=0o700, exist_ok=True)
                self._path = self._directory / f"{self._stem}-{secrets.token_hex(8)}.jsonl"
                self._file = self._path.with_suffix(".new").open("w")
                locks.lock(self._file, locks.LOCK_EX)
                self._path.with_suffix(".new").rename(self._path)  # Never visible without its lock.
            print(json.dumps({"keys": keys, "patterns": patterns}), file=self._file, flush=True)

    def discard(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError), file:
                self._path.unlink()

    @contextlib.contextmanager
    def orphans(self) -> Iterator[tuple[list[str], list[str]]]:
        """The keys and patterns of ended processes. Their files go once the block has taken them over."""
        keys: list[str] = []
        patterns: list[str] = []
        with contextlib.ExitStack() as cleanup:
            for path in self._directory.glob(f"{self._stem}-*.jsonl") if self._directory else ():
                # Another process may have taken the file, and a killed writer may have left half a line.
                with contextlib.suppress(OSError, ValueError):
                    file = cleanup.enter_context(path.open())
                    if locks.lock(file, locks.LOCK_EX | locks.LOCK_NB):
                        cleanup.callback(path.unlink, missing_ok=True)
                        for entry in map(json.loads, file):
                            keys += entry["keys"]
                            patterns += entry["patterns"]
            yield keys, patterns
