"""Where local mode keeps its files."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from django.core.exceptions import ImproperlyConfigured
from django.core.files import locks

from django_redisops.conf import options
from django_redisops.core.keys import digest, key_prefix


def local_directory() -> Path:
    """This prefix's folder, created if need be, that only this user can enter."""
    root = Path(options.LOCAL_DIR or Path(tempfile.gettempdir(), f"django-redisops-{os.getuid()}"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = root.stat() if options.LOCAL_DIR else root.lstat()
    # Cache files are unpickled, so whoever can write here can run code as this user.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise ImproperlyConfigured(
            f'{root} must be a folder that only this user owns and writes to. See REDISOPS["LOCAL_DIR"].'
        )
    directory = root / digest(key_prefix())
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


@contextlib.contextmanager
def exclusively(file: IO[bytes]) -> Iterator[None]:
    locks.lock(file, locks.LOCK_EX)
    try:
        yield
    finally:
        locks.unlock(file)  # Closing is not enough if a fork has copied the descriptor.
