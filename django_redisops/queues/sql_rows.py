"""What the parts of the SQL store share."""

from django_redisops.core.keys import digest
from django_redisops.queues.messages import State
from django_redisops.queues.policy import Policy

TABLE = "redisops_message"
COLUMNS = "id, shard, priority, failures, rescues, crashes, extra, payload"  # As `Message` takes them.


def wake_topic(name: str) -> str:
    return f"queue:{name}"


def make_ready(policy: Policy, due: str = "due_us") -> str:
    # An ordered queue goes by id alone, since a clock can step back.
    return f"state = {State.READY}, band = -priority, place = {0 if policy.ordered else due}, claim = 0"


def slots(name: str, dedupe: str | None, debounce: str | None) -> tuple[str | None, str | None]:
    """The key that a message holds while it waits, and from its first claim on.

    Digests, because MySQL would compare the keys themselves without case.
    """
    if dedupe is not None:
        slot = "d" + digest(f"{name} {dedupe}")
        return slot, slot
    if debounce is not None:
        hashed = digest(f"{name} {debounce}")
        return "w" + hashed, "r" + hashed
    return None, None
