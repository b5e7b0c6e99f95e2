"""Many publishers, many clients, and slow ones."""

import json

from websockets.sync.client import connect

from django_redisops import realtime
from tests.realtime.support import NEVER, allow_open_files, listening
from tests.support.waiting import eventually

# Each notes, while it holds the channel's lock, how many events had committed before its own.
PUBLISHER = """
import json, pathlib, time
from django.db import transaction
from django_redisops import realtime
from django_redisops.models import RealtimeEvent
print("ready")
while not pathlib.Path({go!r}).exists():
    time.sleep(0.01)
committed = []
for turn in range(50):
    with transaction.atomic():
        seq = realtime.publish("c", [{index}, turn])
        assert RealtimeEvent.objects.count() == seq
        if turn % 10 == 9:
            transaction.set_rollback(True)
        else:
            committed.append([seq, [{index}, turn]])
print(json.dumps(committed))
"""


def test_eight_publishers_with_rollbacks_give_every_number_in_commit_order(site, processes, tmp_path):
    go = tmp_path / "go"
    publishers = [processes.python(PUBLISHER.format(go=str(go), index=index)) for index in range(8)]
    site.start()
    eventually(lambda: all("ready" in publisher.output for publisher in publishers), timeout=90)
    with site.listen("c") as first, site.listen(["c", "d"]) as second:
        go.touch()
        events = first.take(360)
        assert second.take(360) == events
    committed = sorted(pair for child in publishers for pair in json.loads(child.finish().splitlines()[-1]))
    assert [event["seq"] for event in events] == list(range(1, 361))
    assert [[event["seq"], event["data"]] for event in events] == committed


def test_a_thousand_clients_cost_one_query_per_batch(site, configure):
    allow_open_files(2048)
    configure(REALTIME_POLL=NEVER)
    site.start_relay()
    site.start(MIDDLEWARE=[])
    with listening([site.listen("c") for _ in range(1000)]) as clients:
        for batch in range(3):
            numbers = realtime.publish_many([("c", None)] * 5)
            assert [client.numbers(5) for client in clients] == [numbers] * 1000
            assert site.insides()["page_queries"] == batch + 1


def test_a_burst_reaches_slow_and_reconnecting_clients_in_bounded_memory(site, configure):
    configure(REALTIME_KEEPALIVE=NEVER)
    site.start()
    everything, payload = list(range(1, 1001)), "x" * 50_000
    url = f"ws://127.0.0.1:{site.port}/events/?token={realtime.token(None, 'c')}"
    stalling = {"max_queue": 1, "ping_interval": None, "close_timeout": 0}  # It would not read a pong either.
    sockets = [connect(url, proxy=None, compression=None, **stalling) for _ in range(3)]
    with listening([site.listen("c", small_buffer=True) for _ in range(20)] + sockets) as stalled:
        before = site.insides()["memory"]
        for _ in range(10):
            realtime.publish_many([("c", payload)] * 100)
        seen, last_id = [], "0"
        while len(seen) < 1000:
            with site.listen("c", headers={"Last-Event-ID": last_id}) as client:
                seen += client.numbers(125)
                last_id = client.last_id
        assert seen == everything
        # Each stalled client is owed 50 MB.
        assert site.insides()["memory"] - before < 40_000_000
        assert stalled[0].numbers(1000) == everything
        assert [json.loads(stalled[-1].recv(30)).get("seq") for _ in range(1001)] == [None, *everything]
