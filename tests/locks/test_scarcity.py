"""Locks in a process that can start no thread, or cannot grow a file."""

import resource
import threading
import time

import pytest

from django_redisops.locks import Lock, stores


def test_locks_are_renewed_though_no_more_threads_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with Lock("a", lease=0.9, renew=True) as first, Lock("b", lease=1, renew=True) as second:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            time.sleep(1.4)
        assert first.held
        assert second.held


def test_a_full_disk_frees_no_local_lock(configure, tmp_path, monkeypatch):
    configure(URL=None, LOCAL_DIR=str(tmp_path))
    monkeypatch.setattr(stores, "digest", lambda name: "00" + name)  # Both names share a file.
    with Lock("a"):
        (file,) = tmp_path.glob("*/locks-*.json")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 10, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                Lock("b").acquire(wait=0)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not Lock("a").acquire(wait=0)
        assert Lock("b").acquire(wait=0)
