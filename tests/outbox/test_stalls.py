"""What must not stop a relay for good, and what `--once` says when it could not finish."""

import contextlib
import json

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection

from django_redisops import outbox
from django_redisops.exceptions import InvalidPayload
from django_redisops.models import Lease, OutboxMessage
from django_redisops.outbox import destinations
from django_redisops.outbox.relay.relay import Relay
from django_redisops.outbox.writing import write_events
from django_redisops.queues import get_queue, run_due, unregister
from tests.outbox.support import streamed, undelivered

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


def once():
    call_command("redisops_outbox", "--once", verbosity=0)


@pytest.fixture
def destination(monkeypatch):
    def register(deliver):
        kind = type("Own", (outbox.Destination,), {"deliver": lambda self, batch: deliver(batch)})
        monkeypatch.setitem(destinations.kinds, "own", kind)

    return register


@pytest.fixture
def received():
    keys = []

    @outbox.subscriber("a", name="stalls")
    def note(event):
        keys.append(event.key)

    yield keys
    unregister("stalls")


def test_once_fails_when_redis_is_down_but_serves_the_rest(own_redis, destination, received):
    delivered = []
    destination(lambda batch: delivered.extend(message.data for message in batch.messages))
    outbox.publish("a", 1, key="k")
    outbox.enqueue("own:x", "a", 2, using="other")
    with own_redis.stopped():
        with pytest.raises(CommandError, match="stream:a") as failure:
            once()
        run_due([get_queue("stalls")])
    assert (failure.value.returncode, delivered, received, undelivered()) == (1, ["2"], ["k"], 1)


def test_once_fails_when_a_destination_is_down(raw_redis, destination):
    def refuse(batch):
        raise ConnectionError("refused")

    destination(refuse)
    outbox.enqueue("own:x", "a", 1)
    outbox.publish("a", 2, using="other")
    with pytest.raises(CommandError, match=r"own:x.*refused"):
        once()
    assert streamed(raw_redis, "a") == [2]


def test_a_failing_destination_does_not_keep_the_relay_from_later_rounds(raw_redis, destination):
    destination(lambda batch: 1 / 0)

    @outbox.subscriber("a", name="stalls")
    def count_down(event):
        if event.data:
            outbox.publish("a", event.data - 1)

    outbox.enqueue("own:x", "a", 1)
    outbox.publish("a", 2)
    try:
        with pytest.raises(CommandError, match="own:x"):
            call_command("redisops_run", "--once", verbosity=0)
    finally:
        unregister("stalls")
    assert streamed(raw_redis, "a") == [2, 1, 0]


def test_a_row_with_a_very_long_primary_key_holds_up_nothing(received):
    key = "outboxapp.page:" + "k" * 2500
    write_events("default", [("a", key, "1")])
    outbox.relay_due()
    run_due([get_queue("stalls")])
    assert received == [key]


def test_once_fails_when_a_database_is_down_but_serves_the_others(raw_redis):
    def fail(*arguments):
        raise OperationalError("gone")

    outbox.publish("a", 1, using="other")
    with connection.execute_wrapper(fail), pytest.raises(CommandError, match="gone"):
        once()
    assert streamed(raw_redis, "a") == [1]


def test_a_full_stream_is_no_failure(raw_redis, configure):
    configure(OUTBOX_STREAM_LENGTH=1)
    raw_redis.xgroup_create(outbox.stream_key("a"), "slow", "0", mkstream=True)
    outbox.publish("a", 1)
    outbox.publish("a", 2)
    once()
    assert (streamed(raw_redis, "a"), undelivered()) == ([1], 1)


def test_batches_shrink_until_they_fit_the_lease(destination):
    sizes = []

    def slowly(batch):
        sizes.append(len(batch.messages))
        if len(batch.messages) > 10:
            Lease.objects.update(expires_us=0)

    destination(slowly)
    for number in range(40):
        outbox.enqueue("own:x", "a", number)
    relay = Relay("default", "own")
    for _ in range(40):
        relay.work(1000)
    assert undelivered() == 0, sizes


def test_an_event_nested_too_deeply_to_pass_on_holds_up_nothing(received):
    deepest, too_deep = 1, 100_000
    while too_deep - deepest > 1:
        depth, data = (deepest + too_deep) // 2, None
        for _ in range(depth):
            data = [data]
        with contextlib.suppress(InvalidPayload):
            outbox.publish("a", data, key="deep")
            deepest = depth
        too_deep = too_deep if deepest == depth else depth
    outbox.publish("a", json.loads("[" * 300 + "]" * 300), key="after")
    outbox.relay_due()
    run_due([get_queue("stalls")])
    assert "after" in received
    assert not OutboxMessage.objects.filter(lane="new").exists()
