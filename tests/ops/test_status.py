import io
import json
from datetime import timedelta

import pytest
import redis
from django.core.checks import run_checks
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_redisops import ops, outbox
from django_redisops.core import get_server
from django_redisops.core.sql_leases import PartitionLeases
from django_redisops.models import OutboxMessage
from django_redisops.ops.conf import FINDING_CODES
from django_redisops.outbox.relay.roles import relay_roles
from django_redisops.queues import Queue, consumers
from django_redisops.testing import PrivateRedis
from django_redisops.workers import send_control
from tests.ops.support import bury, reject, working
from tests.support import topologies
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db
committing = pytest.mark.django_db(transaction=True)
sql_only = pytest.mark.parametrize("store", ["sql"])


def found():
    """Each finding's code, and whether it is trouble."""
    findings = ops.status().findings
    assert all(each.code in FINDING_CODES and each.advice for each in findings)
    return {each.code: each.trouble for each in findings}


def command(*arguments):
    call_command("redisops_status", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


def age_outbox(seconds):
    OutboxMessage.objects.update(at=timezone.now() - timedelta(seconds=seconds))


def test_idle_queues_and_unused_features_raise_no_alarm(declare):
    declare().push({}, delay=3600)
    assert found() == {}
    assert "No trouble found." in command("--check")
    report = json.loads(command("--json"))
    assert (report["ok"], report["redis"]["up"], report["workers"]) == (True, True, [])
    assert report["redis"]["nodes"][0]["eviction_policy"] == "noeviction"
    assert [(each["name"], each["depth"], each["delayed"]) for each in report["queues"]] == [("work", 1, 1)]


@committing
def test_due_messages_need_a_worker(declare):
    queue = declare()
    queue.push({})
    with pytest.raises(CommandError, match="'work' has 1 message due, and no worker") as raised:
        command("--check")
    assert raised.value.returncode == 1
    assert "redisops_worker work" in command()
    with working(consumers([queue], concurrency=2)):
        eventually(lambda: queue.seen)
        assert found() == {}
        assert ops.status().queues[0].consumers == 2


@sql_only
def test_local_mode_judges_by_age_alone(declare, configure):
    configure(URL=None)
    declare().push({})
    outbox.publish("a.b", {})
    assert found() == {}
    assert "local mode" in command("--check")
    age_outbox(60)
    configure(STATUS_MAX_AGE="0.0001")
    assert found() == {"no-relay": True, "queue-late": True}
    PartitionLeases("outbox:stream", 1, using="default").refresh()
    assert found() == {"outbox-late": True, "queue-late": True}


@committing
def test_a_missing_relay_then_a_paused_one():
    outbox.publish("a.b", {})
    assert found() == {"no-relay": True}
    send_control("pause", role="outbox")
    with working(relay_roles()):
        eventually(lambda: found() == {"paused": True}, explain=found)
        assert "resume --role outbox" in command()
        send_control("resume", role="outbox")
        eventually(lambda: found() == {}, explain=found)


def test_a_pause_that_holds_up_nothing_becomes_trouble_with_age(configure):
    send_control("pause")
    assert found() == {"paused": False}
    assert "Warning [paused]" in command("--check")
    configure(STATUS_MAX_AGE=0.0001)
    assert found() == {"paused": True}
    send_control("resume")
    assert found() == {}


def test_a_blocking_group_is_named(configure, raw_redis):
    configure(OUTBOX_STREAM_LENGTH=2)
    raw_redis.xgroup_create(outbox.stream_key("a.b"), "billing\x1b[2J", mkstream=True)
    for _ in range(5):
        outbox.publish("a.b", {})
    outbox.relay_due()
    assert found()["blocking-group"]
    assert r"group 'billing\x1b[2J' keeps" in command()


@committing
def test_dead_letters_are_trouble_unless_ignored(declare, configure):
    bury(declare(handler=reject), "no")
    assert found() == {"dead-letters": True}
    configure(STATUS_IGNORE="dead-letters:other")
    assert found() == {"dead-letters": True}
    configure(STATUS_IGNORE=[" Dead_Letters: WORK"])
    assert found() == {}
    configure(STATUS_IGNORE=["dead"])
    assert any("no finding is called 'dead'" in each.msg for each in run_checks(tags=["redisops"]))


def test_messages_of_a_queue_that_the_code_dropped():
    Queue("old", register=False).push({})
    assert found() == {"undeclared-queue": False}


@pytest.mark.parametrize("store", ["redis"])
def test_eviction_is_trouble_only_where_it_would_lose_something(own_redis, raw_redis, settings, declare):
    raw_redis.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    assert found() == {"eviction": False}
    declare()
    assert found() == {"eviction": True}
    raw_redis.config_set("maxmemory-policy", "volatile-lru")
    assert found() == {"eviction": False}
    settings.SESSION_ENGINE = "django_redisops.sessions"
    assert found() == {"eviction": True}
    raw_redis.config_set("maxmemory", 0)
    assert found() == {"eviction": False}


def test_a_full_server_a_failed_save_and_a_replica(own_redis, raw_redis):
    raw_redis.config_set("maxmemory", 1)
    assert found()["redis-memory"]
    raw_redis.config_set("maxmemory", 0)
    (own_redis.directory / "dump.rdb").mkdir()
    raw_redis.bgsave()
    eventually(lambda: found() == {"redis-disk": True})
    (own_redis.directory / "dump.rdb").rmdir()
    with PrivateRedis() as master:
        raw_redis.replicaof("127.0.0.1", master.port)
        assert found()["redis-replica"]


def test_without_config_and_without_info(own_redis, raw_redis):
    raw_redis.execute_command("ACL", "SETUSER", "default", "-config")
    assert found() == {}
    raw_redis.execute_command("ACL", "SETUSER", "default", "-info")
    assert found() == {"redis-hidden": False}


@pytest.mark.parametrize(
    ("backend", "place", "flushes"),
    [
        ("django_redis.cache.RedisCache", "127.0.0.1:{port}/0", True),
        ("django.core.cache.backends.redis.RedisCache", "LOCALHOST:{port}", True),
        ("django_redis.cache.RedisCache", "127.0.0.1:{port}/1", False),
        ("django_redisops.cache.RedisCache", "127.0.0.1:{port}/0", False),
    ],
)
def test_a_cache_that_would_flush_our_database(settings, own_redis, backend, place, flushes):
    settings.SESSION_ENGINE = "django_redisops.sessions"
    location = f"redis://{place.format(port=own_redis.port)}"
    settings.CACHES = {**settings.CACHES, "pages": {"BACKEND": backend, "LOCATION": location}}
    assert found() == ({"cache-flush": True} if flushes else {})


@sql_only
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_sql_is_still_reported_without_redis(own_redis, configure, declare, outage):
    configure(TIMEOUT=0.2)
    declare().push({})
    for number in range(5):
        declare(f"fast{number}", store="redis")
    outbox.publish("a.b", {})
    with getattr(own_redis, outage)():
        text = command("--json")
        assert get_server().breaker.failures_ever <= 3
        assert "Redis: down." in command()
    report = json.loads(text)
    assert [each["code"] for each in report["findings"]] == ["redis-down"]
    assert [each["depth"] for each in report["queues"]] == [None] * 5 + [1]
    assert (report["outbox"][0]["pending"], report["workers"]) == (1, None)
    assert str(own_redis.port) not in json.dumps([report["findings"], report["redis"]])


def test_redis_is_still_reported_without_the_tables(processes):
    empty = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    broken = processes.manage("redisops_status", "--check", DATABASES=empty)
    bare = processes.manage(
        "redisops_status", "--check", DATABASES={}, INSTALLED_APPS=["django_redisops"], MIDDLEWARE=[]
    )
    assert broken.wait(60) == 1
    assert ": up, answered in" in broken.output
    assert "TROUBLE [database]" in broken.output
    assert "No trouble found." in bare.finish()


@pytest.mark.brings_redis
def test_every_master_of_a_cluster_is_examined(configure, settings):
    settings.SESSION_ENGINE = "django_redisops.sessions"
    with topologies.cluster() as cluster:
        configure(URL=cluster.url)
        assert found() == {}
        _, evicting, lost = cluster.nodes
        with redis.Redis.from_url(evicting.url) as client:
            client.config_set("maxmemory", "100mb", "maxmemory-policy", "volatile-ttl")
        lost.stop(keep_data=False)
        assert {(each.code, each.subject) for each in ops.status().trouble} == {
            ("eviction", f"Redis 127.0.0.1:{evicting.port}"),
            ("redis-down", f"Redis 127.0.0.1:{lost.port}"),
        }
