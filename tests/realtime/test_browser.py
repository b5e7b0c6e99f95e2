"""The JavaScript client, in headless Chromium."""

from urllib.parse import urlencode

import pytest
from django.db import transaction

from django_redisops import realtime
from django_redisops.ops.pruning import prune

transports = pytest.mark.parametrize("transport", ["sse", "websocket"])
pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
CHANNELS = ["orders:7", "é,=%'"]


def visit(page, site, transport, **query):
    page.goto(f"{site.url}/live/?{urlencode({'channel': CHANNELS, 'transport': transport} | query, True)}")
    page.wait_for_function("window.live?.status === 'open'")


def publish_to_both(count):
    realtime.publish_many([(channel, "line\nbreak") for channel in CHANNELS * count])


def assert_has_seen(page, count):
    page.wait_for_function(f"seen.length >= {2 * count}")
    seen = page.evaluate("seen")
    for channel in CHANNELS:
        assert [event["seq"] for event in seen if event["channel"] == channel] == list(range(1, count + 1))
    assert {event["data"] for event in seen} == {"line\nbreak"}


@transports
def test_a_page_keeps_its_sequence_through_restarts_and_reloads_on_reset(
    page, site, own_redis, configure, transport
):
    site.start_relay()
    site.start()
    visit(page, site, transport)
    publish_to_both(2)
    assert_has_seen(page, 2)

    site.kill()
    publish_to_both(600)
    site.start()
    assert_has_seen(page, 602)

    with own_redis.stopped(keep_data=False):
        publish_to_both(1)
        assert_has_seen(page, 603)
    publish_to_both(1)
    assert_has_seen(page, 604)
    assert page.evaluate("[statuses, errors]") == [["open", "connecting", "open"], []]

    configure(REALTIME_RETENTION=0)
    with page.expect_navigation(), transaction.atomic():
        realtime.publish(CHANNELS[0], "pruned before anyone saw it")
        list(prune(["realtime"]))
    page.wait_for_function("window.live?.status === 'open'")
    assert page.evaluate("[seen, live.cursor.split(',')[0]]") == [[], "orders:7=605"]


@transports
def test_tokens_are_refreshed_and_refusals_reported(page, site, transport):
    site.start()
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    page.goto(f"{site.url}/insides/")  # The first request loads the site, which may outlast a short token.
    visit(page, site, transport, lifetime=1)
    published = 0
    while page.evaluate("statuses.filter((status) => status === 'open').length") < 3:
        assert page.evaluate("errors") == []
        publish_to_both(1)
        published += 1
        page.wait_for_timeout(20)
    assert_has_seen(page, published)
    assert not [url for url in urls if "token=" in url]

    outcome = """(options) => new Promise((resolve) => {
        setTimeout(() => resolve("no outcome"), 20000);
        if (options.gives !== undefined) options.refresh = async () => options.gives;
        const live = subscribe({
            url: "/events/", ...options, onError: (error) => resolve([live.status, error.status]),
            onEvent: (event) => { live.close(); resolve([live.status, event.seq]); },
        });
    })"""
    good = realtime.token(None, CHANNELS[0])
    for options, expected in [
        ({"token": "stale", "gives": good, "cursor": "0"}, 1),
        ({"token": "stale"}, 403),
        ({"gives": "never good"}, 403),
        ({"gives": "well.formed"}, 403),
        ({"gives": None}, 403),
        ({"refresh": "/realtime.js"}, 403),  # Not JSON, like a login page.
        ({"token": good, "cursor": "nonsense"}, 400),
    ]:
        assert page.evaluate(outcome, options | {"transport": transport}) == ["closed", expected]

    if transport == "websocket":  # The same server under another name, so the page's origin is foreign.
        elsewhere = {"url": f"ws://localhost:{site.port}/events/", "gives": good, "cursor": 0}
        assert page.evaluate(outcome, elsewhere) == ["closed", 403]

    if transport == "sse":  # A proxy's answers during a deploy, and a limit, are no reason to give up.
        statuses = [404, 502, 429]
        page.route("**/?busy", lambda route: route.fulfill(status=statuses.pop()), times=3)
        assert page.evaluate(outcome, {"url": "/events/?busy", "token": good, "cursor": 0}) == ["closed", 1]
        assert statuses == []
