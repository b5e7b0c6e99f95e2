"""The hub's bookkeeping, through interleavings that a real server meets only by chance."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from django_redisops.realtime import audience as module
from django_redisops.realtime.audience import Audience
from django_redisops.realtime.names import channel_named

CHANNEL = channel_named("c")
ROW = ('"message"', "null")


class Client:
    def __init__(self, audience, cursor):
        self.audience, self.room = audience, audience.join(CHANNEL)
        self.start = self.cursor = cursor
        self.inbox, self.seen = [], []
        audience.ask(self.room, cursor, self.inbox.append)

    def read(self):
        if self.inbox:
            (parcel,) = self.inbox
            self.inbox.clear()
            self.seen += [json.loads(message)["seq"] for message in parcel.messages]
            self.cursor = parcel.end
            self.audience.ask(self.room, self.cursor, self.inbox.append)


def start_query(audience, head):
    """Takes its snapshot now. Calling the result applies it."""
    groups = [(room, cursor, room.head) for room, cursor in audience.due(2)]

    def finish():
        for room, _, heard in groups[:1]:
            audience.learn(room, head, heard)
        for room, cursor, _ in groups:
            audience.serve(room, cursor, head, [ROW] * min(3, head - cursor))

    return finish


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(["publish", "join", "read", "query"]), st.integers(0, 9)), min_size=8)
)
def test_notifications_alone_bring_every_client_every_event_once(steps):
    audience, head, finish = Audience(lambda: None), 0, lambda: None
    clients = [Client(audience, 0)]
    audience.learn(clients[0].room, 0, None)
    for step, choice in steps + [("query", 0), *(("read", number) for number in range(5))] * 60:
        if step == "publish":
            audience.hear(CHANNEL.digest, head := head + 1)
        elif step == "join" and len(clients) < 5:
            clients.append(Client(audience, min(choice, head)))
        elif step == "read":
            clients[choice % len(clients)].read()
        elif step == "query":
            finish()
            finish = start_query(audience, head)
    assert [client.seen for client in clients] == [list(range(c.start + 1, head + 1)) for c in clients]


def test_a_busy_client_shares_recent_parcels_until_they_exceed_the_budget(monkeypatch):
    monkeypatch.setattr(module, "RECENT_BYTES", 200)  # Two parcels.
    audience = Audience(lambda: None)
    quick, *_ = Client(audience, 0), Client(audience, 0)
    for head in (1, 2, 3):
        audience.hear(CHANNEL.digest, head)
        start_query(audience, head)()
        quick.read()
    assert [len(Client(audience, cursor).inbox) for cursor in (0, 1, 2)] == [0, 1, 1]
