"""A visit on its way from Redis to SQL is always in one or the other."""

import pytest
from django.contrib.auth.models import User

from django_redisops import testing
from django_redisops.core import sql
from django_redisops.visits import last_visit, reading
from django_redisops.visits.pending import queue
from tests.support.stepping import run_with_late_reply

pytestmark = pytest.mark.django_db(transaction=True)
AT = 2_000_000_000


@pytest.fixture
def user():
    user = User.objects.create_user("visitor")
    queue.push([str(user.pk), AT], debounce=str(user.pk))
    return user


def test_a_visit_that_is_drained_between_the_two_reads_is_found(user):
    seen = run_with_late_reply(reading._finding_last_visit(user), lambda: testing.drain(ignore_delays=True))
    assert seen.timestamp() == AT


def test_a_visit_that_a_drainer_holds_is_found(user, monkeypatch):
    execute, seen = sql.execute, []

    def look_then_write(*arguments):
        seen.append(last_visit(user))
        return execute(*arguments)

    monkeypatch.setattr(sql, "execute", look_then_write)
    testing.drain(ignore_delays=True)
    assert seen[0].timestamp() == AT
