from django_redisops.outbox import relay_due
from django_redisops.queues import run_due
from django_redisops.realtime import number_deferred


def drain(*, ignore_delays: bool = False) -> int:
    """Do the workers' work in this thread until none is due: the outbox, queues and visits.

    It works inside a `TestCase`, and raises a handler's error. With `ignore_delays`, delayed messages and
    pending visits are due now. Returns how many rows and messages were handled.
    """
    total = _relay() + run_due(ignore_delays=ignore_delays)
    while relayed := _relay():  # Handlers may have written events.
        total += relayed + run_due()
    return total


def _relay() -> int:
    # Deferred realtime events are numbered on commit, which a TestCase never reaches.
    return number_deferred() + relay_due()
