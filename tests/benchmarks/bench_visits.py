import time
from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from django_redisops.models import LastVisit
from django_redisops.queues import Push
from django_redisops.visits.pending import queue

VISITS = 100_000
SAMPLE = 3000


@pytest.mark.django_db(transaction=True)
def test_draining(report, configure):
    pks = [user.pk for user in User.objects.bulk_create((User(username=str(n)) for n in range(VISITS)), 5000)]

    def drain():
        now = time.time()
        queue.push_many(Push([str(pk), now], debounce=pk) for pk in pks)
        started = time.perf_counter()
        call_command("redisops_drain_visits", "--once", verbosity=0)
        return (time.perf_counter() - started) / VISITS, datetime.fromtimestamp(now - 0.001, UTC)

    drain()  # Creates the rows, so that both sides update.
    for field, model, column in [(None, LastVisit, "at"), ("last_login", User, "last_login")]:
        configure(VISIT_FIELD=field)
        ours, theirs = [], []
        for _ in range(3):
            seconds, since = drain()
            assert model.objects.filter(**{f"{column}__gte": since}).count() == VISITS
            ours.append(seconds)
            started = time.perf_counter()
            for pk in pks[:SAMPLE]:
                model.objects.filter(pk=pk).update(**{column: since})
            theirs.append((time.perf_counter() - started) / SAMPLE)
        name = f"drain {VISITS:,} visits to {field or 'LastVisit'}"
        report.compare(name, ours=ours, peer="one UPDATE each", theirs=theirs, target=2, goal=20)
    report.assert_targets_met()
