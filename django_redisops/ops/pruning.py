"""Removing what has been kept long enough."""

from collections.abc import Callable, Iterable, Iterator

from django_redisops.conf import whole_number
from django_redisops.ops.task_pruning import prune_task_results
from django_redisops.outbox.retention import prune_delivered
from django_redisops.queues import DeadLetters, usable_queues
from django_redisops.realtime.retention import prune_history

BATCH_SIZE = 5000


def _prune_dead_letters(batch_size: int) -> Iterator[int]:
    return (DeadLetters(queue).prune() for queue in usable_queues())


# Each removes rows in batches, each batch in a transaction of its own, and yields counts as it goes.
PRUNERS: dict[str, Callable[[int], Iterator[int]]] = {
    "outbox": prune_delivered,
    "tasks": prune_task_results,
    "realtime": prune_history,
    "dead": _prune_dead_letters,  # Last, since an outage of Redis can end it.
}


def prune(names: Iterable[str] = (), *, batch_size: int = BATCH_SIZE) -> Iterator[tuple[str, int]]:
    """Run the named pruners, or all. Yields a name and its running total, starting from 0."""
    size = whole_number(batch_size, "The batch size")
    chosen = [name.strip().lower() for name in names] or list(PRUNERS)
    if unknown := [name for name in chosen if name not in PRUNERS]:
        raise ValueError(f"There is no {unknown[0]!r} to prune. Choose from {', '.join(PRUNERS)}.")
    for name in dict.fromkeys(chosen):
        yield name, (total := 0)
        for count in PRUNERS[name](size):
            yield name, (total := total + count)
