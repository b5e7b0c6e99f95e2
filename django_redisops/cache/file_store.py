"""The cache's entries in local mode: one file each, shared by this host's processes."""

import contextlib
import json
import math
import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from django_redisops.cache.store import FOR_EVER, MISSING, Condition, as_step
from django_redisops.core import Step, SyncCall, payloads
from django_redisops.core.keys import digest
from django_redisops.core.private_dir import exclusively, local_directory

FOLDERS = 16
SWEEPS_PER_FILL = 8
FIRST_READ = 16384

_step = as_step(SyncCall)


class _WithoutThread(SyncCall):
    """Reading one file waits for no lock, and holds up an event loop for less than a hop to a thread does."""

    async def aperform(self, server: object = None) -> Any:
        return self.perform()


class _Entry(NamedTuple):
    key: str
    expires: float | None
    value: bytes


class _Directory(NamedTuple):
    path: str
    private_parent: str
    identity: tuple[int, ...] | None


class FileStore:
    """Files are replaced whole, so readers need no lock. Writers lock the entry's folder."""

    def __init__(self, namespace: str, max_entries: int) -> None:
        self._name = f"cache-{digest(namespace)}"
        self._per_folder = math.ceil(max_entries / FOLDERS)
        self._directory: _Directory | None = None

    def get(self, keys: Sequence[str]) -> Step:
        return (_WithoutThread if len(keys) == 1 else SyncCall)(self._get, keys)

    def _get(self, keys: Sequence[str]) -> list[bytes | None]:
        root = self._root()
        return [entry.value if (entry := _read(_path(root, key))) else None for key in keys]

    @_step
    def put(self, values: dict[str, bytes], lifetime: int | None, condition: Condition) -> bool:
        for key, value in values.items():
            with self._locked(key) as path:
                if condition and (_read(path) is None) != (condition == "NX"):
                    return False
                self._make_room(path.parent)
                _write(path, _Entry(key, _expiry(lifetime), value))
        return True

    @_step
    def delete(self, keys: Sequence[str]) -> int:
        return sum(map(self._delete, keys))

    @_step
    def time_left(self, key: str) -> int:
        if (entry := _read(_path(self._root(), key), header_only=True)) is None:
            return MISSING
        return FOR_EVER if entry.expires is None else max(0, round((entry.expires - time.time()) * 1000))

    @_step
    def expire(self, key: str, lifetime: int | None) -> bool:
        with self._locked(key) as path:
            if entry := _read(path):
                _write(path, entry._replace(expires=_expiry(lifetime)))
            return entry is not None

    @_step
    def increment(self, key: str, amount: int, create: bool) -> bytes | int | None:
        with self._locked(key) as path:
            entry = _read(path) or (_Entry(key, None, b"0") if create else None)
            if entry is None:
                return None
            if not entry.value.removeprefix(b"-").isdigit():
                return 0
            total = b"%d" % (int(entry.value) + amount)
            _write(path, entry._replace(value=total))
            return total

    @_step
    def swap(self, key: str, old: bytes, new: bytes) -> bool:
        with self._locked(key) as path:
            if (entry := _read(path)) is None or entry.value != old:
                return False
            _write(path, entry._replace(value=new))
            return True

    @_step
    def find(self, pattern: str) -> list[str]:
        return self._find(pattern)

    @_step
    def delete_matching(self, pattern: str) -> int:
        return sum(map(self._delete, self._find(pattern)))

    def _root(self) -> str:
        # Checked at each use: a cleaner may remove the folder, and another user then make one of its name.
        known = self._directory
        if known is None or _identity(known.private_parent) != known.identity:
            found = local_directory()
            known = self._directory = _Directory(
                str(found / self._name), str(found.parent), _identity(found.parent)
            )
        return known.path

    def _find(self, pattern: str) -> list[str]:
        pattern = re.sub(r"\\(.)", r"[\1]", pattern.replace("[^", "[!"))  # Redis's globs, as Python's.
        entries = (_read(path, header_only=True) for path in Path(self._root()).glob("*/*.entry"))
        return [entry.key for entry in entries if entry and fnmatchcase(entry.key, pattern)]

    def _delete(self, key: str) -> bool:
        with self._locked(key) as path:
            existed = _read(path, header_only=True) is not None
            path.unlink(missing_ok=True)
            return existed

    @contextlib.contextmanager
    def _locked(self, key: str) -> Iterator[Path]:
        path = Path(_path(self._root(), key))
        if not path.parent.exists():
            (local_directory() / self._name / path.parent.name).mkdir(parents=True, exist_ok=True)
        with path.with_name("guard").open("ab", 0) as guard, exclusively(guard):
            yield path

    def _make_room(self, folder: Path) -> None:
        """Now and then, remove what has expired and, if the folder is still full, what was written first."""
        if random.random() * self._per_folder >= SWEEPS_PER_FILL:
            return
        paths = sorted(folder.glob("*.entry"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
        kept = 1  # The entry to come.
        for path in paths:
            if kept < self._per_folder and _read(path, header_only=True):
                kept += 1
            else:
                path.unlink()


def _identity(folder: str | Path) -> tuple[int, ...] | None:
    try:
        found = os.stat(folder)
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_uid, found.st_mode


def _path(root: str, key: str) -> str:
    name = digest(key)
    return f"{root}/{name[0]}/{name}.entry"


def _expiry(lifetime: int | None) -> float | None:
    return None if lifetime is None else time.time() + lifetime / 1000


def _read(path: str | Path, *, header_only: bool = False) -> _Entry | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)  # A file object costs more than reading a small entry does.
    except FileNotFoundError:
        return None
    try:
        data = os.read(descriptor, FIRST_READ)
        if len(data) == FIRST_READ and not (header_only and b"\n" in data):
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                file.seek(0)
                data = file.read()
    finally:
        os.close(descriptor)
    line, _, value = data.partition(b"\n")
    try:
        header = payloads.loads(line)
    except ValueError:
        return None
    expired = header["expires"] is not None and header["expires"] <= time.time()
    if expired or not (header_only or len(value) == header["size"]):  # A power cut can leave a file short.
        return None
    return _Entry(header["key"], header["expires"], value)


def _write(path: Path, entry: _Entry) -> None:
    header = json.dumps({"key": entry.key, "expires": entry.expires, "size": len(entry.value)})
    draft = path.with_name("draft")
    draft.write_bytes(b"%b\n%b" % (header.encode(), entry.value))
    draft.replace(path)
