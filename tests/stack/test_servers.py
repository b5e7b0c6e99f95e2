"""The whole stack, through real web servers with several processes."""

import asyncio
import time
from collections import Counter

import httpx
import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from django_redisops import outbox, testing
from django_redisops.models import LastVisit, OutboxMessage
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


class Site:
    def __init__(self, url):
        self.url = url

    def fire(self, paths, cookie):
        """Request all of the paths at once."""

        async def main():
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            headers = {"cookie": f"sessionid={cookie}"}
            async with httpx.AsyncClient(
                base_url=self.url, headers=headers, limits=limits, verify=False, timeout=60
            ) as client:
                return await asyncio.gather(*map(client.get, paths))

        return asyncio.run(main())

    def get(self, path, cookie):
        return self.fire([path], cookie)[0]


@pytest.fixture(params=["gunicorn", "uvicorn"])
def serve(request, processes):
    if request.param == "gunicorn":
        return lambda: Site(processes.gunicorn().url)
    return lambda: Site(processes.uvicorn(workers=2).url + "/async")


def log_in(name):
    client = Client()
    client.force_login(User.objects.create_user(name))
    return client.session.session_key


def statuses(responses):
    return Counter(response.status_code for response in responses)


def test_limits_and_sessions_with_default_settings(serve):
    site = serve()
    for attempt in range(4):
        cookie = log_in(f"user{attempt}")
        responses = site.fire([f"/item/{number}" for number in range(150)], cookie)
        others = [site.get("/other", cookie), site.get("/item/1", log_in(f"bystander{attempt}"))]
        if len({response.headers["X-RateLimit-Reset"] for response in responses + others}) == 1:
            break  # Else the clock minute turned during the burst.
    assert statuses(responses) == {200: 100, 429: 50}
    assert statuses(others) == {200: 2}

    responses = site.fire(["/add"] * 26, cookie)
    assert sorted(int(response.text) for response in responses) == list(range(1, 27))


def test_a_thousand_requests_make_one_visit_write(serve, configure):
    configure(RATE_LIMIT="10000/m")
    site, cookie = serve(), log_in("regular")
    for _ in range(40):
        last_round = time.time()
        assert statuses(site.fire(["/public"] * 25, cookie)) == {200: 25}
    assert (testing.drain(), LastVisit.objects.count()) == (0, 0)
    with CaptureQueriesContext(connection) as queries:
        assert testing.drain(ignore_delays=True) == 1
    assert sum("lastvisit" in query["sql"] for query in queries) == 1
    assert last_round - 1 <= LastVisit.objects.get().at.timestamp() <= time.time()


def test_an_outage_is_a_503_and_heals_by_itself(own_redis, serve):
    site, cookie = serve(), log_in("patient")
    assert statuses(site.fire(["/add"] * 10, cookie)) == {200: 10}
    with own_redis.stopped():
        for response in site.fire(["/add"] * 20, cookie):
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
            assert "Set-Cookie" not in response.headers
        outbox.publish("still.works", {})
        assert OutboxMessage.objects.count() == 1
    eventually(lambda: statuses(site.fire(["/other"] * 10, cookie)) == {200: 10})
    assert site.get("/other", cookie).text == "patient"
