import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.db import connection
from rest_framework.authtoken.models import Token

from django_redisops.core import get_server
from django_redisops.sessions.record import Record
from django_redisops.visits import last_visit, middleware

pytestmark = pytest.mark.django_db


@pytest.fixture
def user(client):
    user = User.objects.create_user("member")
    client.force_login(user)
    return user


def test_the_stack_passes_the_checks():
    assert checks.run_checks(tags=["redisops"]) == []


@pytest.mark.parametrize("path", ["/item/1", "/add"])
def test_a_logged_in_request_takes_three_round_trips(client, user, path):
    client.get(path)
    seen = last_visit(user)
    middleware._noted.cache_clear()
    before = get_server().round_trips
    assert client.get(path).status_code == 200
    assert get_server().round_trips - before == 3
    assert last_visit(user) > seen


@pytest.mark.parametrize("atomic", [False, True])
def test_a_refusal_waits_for_no_lock_and_queries_no_sql(
    client, user, configure, raw_redis, monkeypatch, django_assert_num_queries, atomic
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)
    configure(RATE_LIMIT="1/365d", SESSION_LOCK_WAIT=0)
    assert client.get("/other").status_code == 200
    raw_redis.set(Record(client.session.session_key).keys[1], "somebody else", ex=60)
    configure()  # This process forgets whose session it is.
    with django_assert_num_queries(0):
        assert client.get("/other").status_code == 429


def test_drf_works_with_sessions_and_tokens(client, user, configure):
    configure(RATE_LIMIT="2/365d")
    robot = User.objects.create_user("robot")
    token = {"authorization": f"Token {Token.objects.create(user=robot).key}"}
    assert [client.get("/me").status_code for _ in range(3)] == [200, 200, 429]
    client.logout()
    assert [client.get("/me", headers=token).status_code for _ in range(3)] == [200, 200, 429]
    assert last_visit(robot) is not None
