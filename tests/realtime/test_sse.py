"""The SSE view, through a real uvicorn. Unless a test starts the relay, events arrive by the poll."""

import httpx
import pytest
from django.conf import settings as django_settings
from django.contrib.auth.models import User
from django.db import connection, connections, transaction

from django_redisops import realtime
from django_redisops.models import OutboxMessage, RealtimeChannel, RealtimeDeferred, RealtimeEvent
from django_redisops.ops.pruning import prune
from tests.realtime.support import NEVER, listening
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def publish_numbers(channel, count):
    return realtime.publish_many([(channel, number) for number in range(count)])


def test_events_between_render_and_connection_are_replayed(site):
    site.start()
    realtime.publish("orders:7", "already on the page")
    cursor = realtime.cursor(["orders:7"])
    realtime.publish("orders:7", {"status": "paid"}, event="changed")
    realtime.publish("orders:8", "for someone else")
    with site.listen(["orders:7"], cursor=f"{cursor},orders:8=0") as resumed, site.listen("orders:7") as new:
        assert resumed.ready["positions"] == {"orders:7": 1}
        assert resumed.next() == {
            "type": "event",
            "channel": "orders:7",
            "seq": 2,
            "event": "changed",
            "data": {"status": "paid"},
        }
        realtime.publish("orders:7", "live")
        assert resumed.numbers(1) == new.numbers(1) == [3]
        assert resumed.last_id == "3"
    with site.listen("orders:7", cursor="orders:7=0", headers={"Last-Event-ID": "2"}) as again:
        assert again.numbers(1) == [3]


def test_one_event_id_resumes_several_channels_from_any_point(site):
    site.start()
    channels = ["a=1,b", "News", "news", "é \n☃"]
    with site.listen(channels) as client:
        realtime.publish_many([(channel, None) for channel in channels * 3])
        events = [((event := client.next())["channel"], event["seq"], client.last_id) for _ in range(12)]
    for index, (_, _, last_id) in enumerate(events[:-1]):
        with site.listen(channels, headers={"Last-Event-ID": last_id}) as client:
            rest = [(event["channel"], event["seq"]) for event in client.take(11 - index)]
        assert sorted(rest) == sorted(event[:2] for event in events[index + 1 :])


def test_a_cursor_outside_the_history_gets_a_reset_and_then_new_events(site, configure):
    site.start()
    publish_numbers("c", 3)
    configure(REALTIME_RETENTION=0)
    list(prune(["realtime"]))
    publish_numbers("c", 2)
    too_old, ahead, oldest = (site.listen("c", cursor=cursor) for cursor in ("2", "99", "3"))
    with too_old, ahead, oldest, site.listen("unused", cursor="1") as unused:
        assert too_old.next() == ahead.next() == {"type": "reset", "channel": "c", "seq": 5}
        assert (ahead.last_fields["event"], ahead.last_id) == ("reset", "5")
        assert unused.next() == {"type": "reset", "channel": "unused", "seq": 0}
        assert oldest.numbers(2) == [4, 5]
        realtime.publish("c", None)
        assert too_old.numbers(1) == ahead.numbers(1) == [6]

        with transaction.atomic():  # As if an older backup were restored.
            RealtimeEvent.objects.filter(seq__gt=4).delete()
            RealtimeChannel.objects.update(head=4)
        assert ahead.next() == {"type": "reset", "channel": "c", "seq": 4}


def test_newlines_stay_data_and_an_event_cannot_pose_as_a_reset(site):
    site.start()
    forged = "x\r\n\nid: 99\nevent: reset\ndata: {}\n\n\u2028\x00"
    with site.listen("c") as client:
        for name in (forged, "reset"):
            seq = realtime.publish("c", {forged: forged}, event=name)
            event = client.next()
            assert (event["type"], event["event"], event["data"]) == ("event", name, {forged: forged})
            assert (client.last_id, list(client.last_fields)) == (str(seq), ["id", "data"])


def test_a_stream_ends_with_its_token_and_resumes_without_a_hole(site, configure):
    configure(REALTIME_KEEPALIVE=0.1)
    site.start()
    with site.listen("warm-up"):
        token = realtime.token(None, "c", lifetime=2)
    with site.listen("c", token=token) as client:
        realtime.publish("c", None)
        assert [message and message["type"] for message in client.take(3)] == ["event", "expired", None]
        assert client.comments > 0
    publish_numbers("c", 2)
    refusal = httpx.get(f"{site.url}/events/", params={"token": token}, trust_env=False)
    assert (refusal.status_code, refusal.json()["detail"]) == (403, "The token has expired.")
    with site.listen("c", headers={"Last-Event-ID": client.last_id}) as client:
        assert client.numbers(2) == [2, 3]


def test_notifications_deliver_without_the_poll_also_after_a_flush(site, configure, own_redis, raw_redis):
    configure(REALTIME_POLL=NEVER)
    site.start_relay()
    site.start()
    with site.listen("c") as client:
        for expected in range(1, 7):
            assert realtime.publish("c", None) == expected
            assert client.numbers(1) == [expected]
            if expected == 3:
                raw_redis.flushall()


def test_events_arrive_while_redis_is_down_or_frozen(site, own_redis):
    site.start()
    with site.listen("c") as client:
        with own_redis.frozen():
            realtime.publish("c", None)
            assert client.numbers(1) == [1]
        with own_redis.stopped(keep_data=False), site.listen("c", cursor="0") as newcomer:
            realtime.publish("c", None)
            assert client.numbers(1) + newcomer.numbers(2) == [2, 1, 2]


def test_local_mode_and_another_database(site, settings):
    settings.REDISOPS = {"PREFIX": "tests", "REALTIME_POLL": NEVER}
    site.start()
    with site.listen("c") as first, site.listen("c", token=realtime.token(None, "c", using="other")) as other:
        realtime.publish("c", "in default")
        realtime.publish("c", "in other", using="other")
        assert (first.next()["data"], other.next()["data"]) == ("in default", "in other")
    assert not OutboxMessage.objects.exists()


def test_the_hub_numbers_deferred_events_of_a_process_that_died(site, processes):
    site.start()
    with site.listen("c") as client:
        processes.python(
            "import os\n"
            "from django.db import transaction\n"
            "from django_redisops import realtime\n"
            "with transaction.atomic():\n"
            "    transaction.on_commit(lambda: os._exit(0))\n"
            "    realtime.publish('c', 'committed', deferred=True)"
        ).finish()
        assert client.next()["data"] == "committed"
    assert not RealtimeDeferred.objects.exists()


sees_connections = pytest.mark.only_on("postgresql", "mariadb", "mysql")
OTHER_CONNECTIONS = {
    "postgresql": "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    " AND pid <> pg_backend_pid() AND backend_type = 'client backend'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()",
}
CUT_CONNECTION = {"postgresql": "SELECT pg_terminate_backend(%s)", "mysql": "KILL %s"}


def open_connections():
    with connection.cursor() as cursor:
        cursor.execute(OTHER_CONNECTIONS[connection.vendor])
        return {pid for (pid,) in cursor.fetchall()}


@sees_connections
def test_the_hub_outlives_its_database_connection(site):
    before = open_connections()
    site.start()
    with site.listen("c") as client, connection.cursor() as cursor:
        (hub,) = open_connections() - before
        cursor.execute(CUT_CONNECTION[connection.vendor], [hub])
        realtime.publish("c", None)
        assert client.numbers(1) == [1]


@sees_connections
def test_idle_authenticated_streams_hold_no_connection_thread_or_session_lock(site, configure, settings):
    configure(SESSION_LOCK_WAIT=5)
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django.middleware.gzip.GZipMiddleware",
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "tests.realtime.site.nosy_middleware",
    ]
    User.objects.create_user("ada")
    before = open_connections()
    site.start()
    with httpx.Client(base_url=site.url, trust_env=False, timeout=30) as browser:
        cookie = browser.get("/login/").cookies[django_settings.SESSION_COOKIE_NAME]
        headers = {"Cookie": f"{django_settings.SESSION_COOKIE_NAME}={cookie}", "Accept-Encoding": "gzip"}
        with listening(site.listen("c", headers=headers) for _ in range(200)) as clients:
            assert {client.headers["x-user"] for client in clients} == {"ada"}
            eventually(lambda: len(open_connections() - before) == 1, explain=open_connections)  # The hub's.
            eventually(lambda: site.insides()["threads"] < 10, explain=site.insides)
            assert browser.get("/count/").json() == {"count": 1}
            realtime.publish("c", None)
            assert [client.numbers(1) for client in clients] == [[1]] * 200
    eventually(lambda: site.insides()["hubs"] == 0 and not open_connections() - before, explain=site.insides)
    assert "Traceback" not in site.server.output


@pytest.mark.parametrize("sessions", ["django.contrib.sessions.middleware", "django_redisops.sessions"])
def test_the_view_works_under_atomic_requests_and_login_required(site, settings, sessions):
    settings.MIDDLEWARE = [
        f"{sessions}.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    databases = {alias: connections[alias].settings_dict | {"ATOMIC_REQUESTS": True} for alias in connections}
    site.start(DATABASES=databases, SESSION_ENGINE="django_redisops.sessions")
    with site.listen("c", headers={"Cookie": f"sessionid={'a' * 32}"}) as client:
        assert client.ready["positions"] == {"c": 0}
