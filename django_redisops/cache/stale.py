"""Entries that Redis may still hold although they were replaced or deleted while it was unreachable."""

import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from itertools import islice

from django_redisops.cache.journal import Journal
from django_redisops.core import Command, Op, Pipeline, Server, raise_first_error, run
from django_redisops.core.scanning import delete_matching
from django_redisops.core.server import known_servers
from django_redisops.exceptions import RedisUnavailable

logger = logging.getLogger("django_redisops.cache")

MAX_BYTES = 8 * 1024 * 1024  # Past this, the whole cache counts as stale.
BYTES_PER_ENTRY = 120
MAX_PATTERNS = 16  # Each costs a scan of the database.
RETRY_INTERVAL = 0.05
ADOPTION_INTERVAL = 1.0
BATCH = 1000


class StaleEntries:
    """A thread deletes them as soon as it can. Until then, no call of this process gets to see one.

    The breaker's own repairs would keep it open, for sessions too, during a long scan or steady writes.
    """

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._everything = namespace + "*"
        # Each maps to a token of its latest failure, so that a deletion settles only what came before it.
        self._keys: dict[str, object] = {}
        self._patterns: dict[str, object] = {}
        self._bytes = 0
        self._journal = Journal(server.endpoint, namespace)
        self._adopt_at = 0.0
        self._failures_seen = 0
        self._mutex = threading.Lock()
        self._sweeping = False

    def suspected(self) -> bool:
        breaker = self._server.breaker
        if breaker.outage:
            self._adopt_at = 0.0  # Outages are when processes leave journals, so look right after one.
        elif breaker.failures_ever != self._failures_seen or time.monotonic() >= self._adopt_at:
            self._failures_seen = breaker.failures_ever
            with self._journal.orphans() as (keys, patterns):
                self.add(keys, patterns)
            self._adopt_at = time.monotonic() + ADOPTION_INTERVAL
        return self._sweeping

    def add(self, keys: Sequence[str], patterns: Sequence[str]) -> None:
        if not keys and not patterns:
            return
        failure = object()
        with self._mutex:
            new_keys = [key for key in keys if key not in self._keys]
            self._bytes += sum(map(len, new_keys)) + BYTES_PER_ENTRY * len(new_keys)
            if self._bytes > MAX_BYTES or len(self._patterns.keys() | patterns) > MAX_PATTERNS:
                self._keys, self._patterns, self._bytes = {}, {}, 0
                self._journal.discard()
                keys, new_keys, patterns = [], [], [self._everything]
            self._journal.append(new_keys, [pattern for pattern in patterns if pattern not in self._patterns])
            self._keys |= dict.fromkeys(keys, failure)
            self._patterns |= dict.fromkeys(patterns, failure)
            if not self._sweeping:
                self._sweeping = True
                with contextlib.suppress(RuntimeError):  # The interpreter is exiting. The journal remains.
                    threading.Thread(target=self._sweep, name="redisops-cache", daemon=True).start()

    def clear(self, keys: Sequence[str]) -> Op[dict[str, object]]:
        """Delete those of these keys that are stale, and return them."""
        with self._mutex:
            due = {key: self._keys[key] for key in keys if key in self._keys}
        raise_first_error((yield Pipeline([Command("UNLINK", key, repeatable=True) for key in due])))
        self._settle(self._keys, due)
        return due

    def clear_for_reading(self, keys: Sequence[str]) -> Op[dict[str, object]]:
        cleared = yield from self.clear(keys)
        if self._patterns:
            raise RedisUnavailable("The cache is still dropping what went stale while Redis was unreachable.")
        return cleared

    def _settle(self, pending: dict[str, object], done: dict[str, object]) -> None:
        with self._mutex:
            for name, failure in done.items():
                if pending.get(name) is failure:
                    del pending[name]

    def _sweep(self) -> None:
        complained = False
        while self._server in known_servers():
            with self._mutex:
                keys, patterns = list(islice(self._keys, BATCH)), dict(self._patterns)
                if not keys and not patterns:
                    self._journal.discard()
                    self._sweeping, self._bytes = False, 0
                    return
            try:
                run(self.clear(keys), self._server)
                for pattern in patterns:
                    run(delete_matching(pattern), self._server)
                self._settle(self._patterns, patterns)
            except Exception as error:
                if not isinstance(error, RedisUnavailable) and not complained:
                    complained = True
                    logger.exception("Stale cache entries could not be deleted. Trying on.")
                time.sleep(RETRY_INTERVAL)  # Looked up late, since gevent may patch it after the import.
