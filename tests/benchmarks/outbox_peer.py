"""django-jaiminho, and events waiting for either relay."""

import json

from django.db import transaction

from django_redisops.core import payloads
from django_redisops.outbox.writing import write_events
from tests.benchmarks.calls import atomically
from tests.benchmarks.floors import sql
from tests.benchmarks.harness import SMALL, Peer
from tests.benchmarks.timing import Work

TOPIC = "order.paid"
NAME = "django-jaiminho"


def to_stream(data):
    Jaiminho.client.xadd("peer", {"data": json.dumps(data)}, maxlen=100_000)


def to_nobody(data):
    pass


class Jaiminho:
    client = None

    def __init__(self):
        from jaiminho.models import Event
        from jaiminho.relayer import EventRelayer
        from jaiminho.send import save_to_outbox

        self.publish, self.save_to_outbox = save_to_outbox(to_stream), save_to_outbox
        self.relayer, self.events = EventRelayer(), Event.objects

    def relaying(self, data=SMALL, target=1, deliver=to_stream, count=100):
        publish = self.save_to_outbox(deliver)
        fill, unsent = atomically(lambda: publish(data), count), self.events.filter(sent_at=None)
        return Peer(NAME, Work(self.relayer.relay, count, fill, lambda: not unsent.exists()), target)


def fill_outbox(count, data=SMALL):
    sql("TRUNCATE redisops_outbox")
    encoded = payloads.dumps(data)
    with transaction.atomic():
        write_events("default", [(TOPIC, f"order:{n}", encoded) for n in range(count)])
