"""What a worker does, and the list of roles that `redisops_run` plays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django_redisops.workers.pacing import Bell


class Role:
    """One thread's work. For concurrency, give a worker several objects with the same `role`.

    A method `on_NAME(self, data)` handles the control message NAME, between two calls of `work`.
    """

    role = ""
    batch_size = 1000  # The `limit` of `work` when there is no throttle.
    poll_interval: float = 1
    keep_alive_interval: float | None = None
    wake_topics: Sequence[str] = ()

    # True once the worker is paused or stopping. Long work should look, and return early.
    interrupted = False
    once = False
    bell: Bell  # `bell.ring()`, from any thread, ends the wait for work.

    def start(self) -> None:
        """Called once, before any work. An error here ends the worker."""

    def work(self, limit: int) -> int | None:
        """Handle up to `limit` messages and return how many. After none, the worker waits."""
        raise NotImplementedError(f"{type(self).__name__} must define work(self, limit).")

    def idle_seconds(self) -> float:
        """How long to wait for a wake-up when there was nothing to do."""
        return self.poll_interval

    def woken(self, topics: set[str]) -> None:
        """Called from another thread when one of `wake_topics` was woken."""
        self.bell.ring()

    def keep_alive(self) -> None:
        """Called every `keep_alive_interval` seconds from another thread, also while `work` runs."""

    def hand_back(self) -> None:
        """Give up whatever is leased. Called on pausing and on stopping."""

    def stop(self) -> None:
        """Called once, last."""

    def describe(self) -> dict[str, Any]:
        """JSON for the heartbeat."""
        return {}


_factories: dict[str, Callable[..., Iterable[Role]]] = {}


def register_role(name: str, factory: Callable[..., Iterable[Role]]) -> None:
    """Have `redisops_run` play what `factory(**options)` returns: nothing, if it is not in use."""
    _factories[name] = factory


def registered_roles() -> dict[str, Callable[..., Iterable[Role]]]:
    return dict(_factories)
