"""Last visits

The drain is timed for each visit, and updates rows that exist. Its floor is one UPDATE for each 2,000 visits,
with no queue. Reading has no peer.
"""

import time
from datetime import UTC, datetime
from functools import partial

import pytest
from django.contrib.auth.models import User

from django_redisops.models import LastVisit
from django_redisops.queues import Push
from django_redisops.visits import alast_visit, last_visit, online_users
from django_redisops.visits.pending import queue
from tests.benchmarks.calls import command
from tests.benchmarks.floors import sql
from tests.benchmarks.harness import Floor, Peer, Tenfold, Tenth
from tests.benchmarks.timing import Work

VISITS = 100_000

pytestmark = pytest.mark.django_db(transaction=True)


def add_users(count):
    """Each was last seen long ago."""
    columns = (
        "username, password, first_name, last_name, email, is_superuser, is_staff, is_active, date_joined"
    )
    values = f"n, '', '', '', '', false, false, true, NOW() FROM generate_series(1, {count}) n"
    sql(f"INSERT INTO auth_user ({columns}) SELECT {values}")
    sql(f"INSERT INTO {LastVisit._meta.db_table} (user_id, at) SELECT id, '2000-01-01' FROM auth_user")
    sql("VACUUM ANALYZE")
    return list(User.objects.values_list("pk", flat=True))


def visit(pks, delay=0):
    now = time.time()
    queue.push_many(Push([str(pk), now], debounce=pk, delay=delay) for pk in pks)


@pytest.mark.parametrize(("model", "column"), [(LastVisit, "at"), (User, "last_login")])
def test_draining(bench, configure, model, column):
    configure(VISIT_FIELD=column if model is User else None)
    pks, table, started = add_users(VISITS), model._meta.db_table, []

    def writing(count, write, queued=False):
        def prepare():
            sql(f"VACUUM {table}")
            started.append(datetime.fromtimestamp(time.time() - 0.001, UTC))
            visit(pks[:count] if queued else [])

        def is_written():
            return model.objects.filter(**{f"{column}__gt": started[-1]}).count() == count

        return Work(partial(write, pks[:count]), count, prepare, is_written)

    def drain(pks):
        command("redisops_drain_visits", "--once")()

    def one_by_one(pks):
        for pk in pks:
            model.objects.filter(pk=pk).update(**{column: datetime.now(UTC)})

    def in_batches(pks):
        for start in range(0, len(pks), 2000):
            keys = "{" + ",".join(map(str, pks[start : start + 2000])) + "}"
            sql(f"UPDATE {table} SET {column} = NOW() WHERE {model._meta.pk.column} = ANY(%s)", [keys])

    bench.compare(
        f"Drain {VISITS:,} to `{'VISIT_FIELD' if model is User else 'LastVisit'}`",
        writing(VISITS, drain, queued=True),
        Peer("one UPDATE each", writing(1000, one_by_one), target=20),
        Floor("bare batches", writing(20_000, in_batches)),
        Tenth("visits", writing(VISITS // 10, drain, queued=True)),
        rounds=3,
    )


def test_reading(bench, client):
    pks = add_users(10_000)

    def counting(count):
        def online():
            assert online_users().count() == count

        return Work(online, count, lambda: (client.flushall(), visit(pks[:count], delay=180)))

    tenfold = Tenfold("users", counting(10_000))
    bench.compare("`online_users`, for each of 1,000", counting(1000), tenfold, rounds=7)
    stored = LastVisit.objects.filter(pk=pks[0]).values_list("at")
    bench.compare("`last_visit`", partial(last_visit, pks[0]), Floor("the ORM's read", stored.first))
    bench.compare("`alast_visit`", partial(alast_visit, pks[0]), Floor("the ORM's read", stored.afirst))
