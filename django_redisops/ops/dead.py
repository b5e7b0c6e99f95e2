"""Dead letters wherever they rest: in a queue, or in the outbox."""

from django_redisops import outbox
from django_redisops.outbox.dead import NAME as OUTBOX
from django_redisops.queues import DeadLetters, get_queue, usable_queues

AnyDeadLetters = DeadLetters | outbox.DeadLetters


def dead_letters(name: str | None = None) -> list[AnyDeadLetters]:
    """Those that go by this name, or all."""
    if name is None:
        return [*map(DeadLetters, usable_queues()), outbox.DeadLetters()]
    return [outbox.DeadLetters() if name.strip().lower() == OUTBOX else DeadLetters(get_queue(name))]
