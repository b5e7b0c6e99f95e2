import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from django_redisops import realtime
from django_redisops.realtime.origins import origin_is_allowed
from tests.support.waiting import eventually


def read_to_the_end(socket):
    messages = []
    try:
        while True:
            messages.append(json.loads(socket.recv(30)))
    except ConnectionClosed as closed:
        return [message["type"] for message in messages], closed.rcvd.code


def test_the_consumer(site):
    site.start(CHANNEL_LAYERS={"default": {"BACKEND": "never.Loaded"}})
    url, token = f"ws://127.0.0.1:{site.port}/events/", realtime.token(None, ["a", "b"])
    realtime.publish_many([("a", 1), ("a", 2), ("b", 1), ("secret", 1)])

    with connect(f"{url}?token={token}&cursor=a%3D1", origin=site.url, proxy=None) as socket:
        assert json.loads(socket.recv(30))["positions"] == {"a": 1, "b": 1}
        assert json.loads(socket.recv(30))["data"] == 2
        socket.send(json.dumps({"type": "event", "channel": "b", "data": "from a client"}))
        with site.listen("b") as over_sse:
            realtime.publish("b", "for both")
            assert json.loads(socket.recv(30)) == over_sse.next()
            assert over_sse.last_id == "2"
            assert (site.insides()["hubs"], site.insides()["clients"]) == (1, 3)
    eventually(lambda: site.insides()["clients"] == 0)

    for query, ending in [
        ("", ([], 4403)),
        (f"token={token}&cursor=x", ([], 4400)),
        (f"token={realtime.token(None, 'a', lifetime=2)}&cursor=9", (["ready", "reset", "expired"], 1000)),
    ]:
        with connect(f"{url}?{query}", proxy=None) as socket:
            assert read_to_the_end(socket) == ending

    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{url}?token={token}", origin="https://elsewhere.example", proxy=None)
    with connect(
        f"{url}?token={token}", origin="https://elsewhere.example", subprotocols=["redisops.v1"], proxy=None
    ) as socket:
        assert read_to_the_end(socket) == ([], 4403)
    assert "Traceback" not in site.server.output


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        (None, True),
        ("http://Internal:8000", True),
        ("https://shop.example", True),
        ("https://eu.app.example", True),
        ("http://internal:9000", False),
        ("http://eu.app.example", False),
        ("https://shop.example.evil.example", False),
        ("https://shop.example@evil.example", False),
        ("https://[", False),
        ("null", False),
        ("", False),
    ],
)
def test_origins(settings, origin, is_allowed):
    settings.ALLOWED_HOSTS = ["shop.example", "*"]
    settings.CSRF_TRUSTED_ORIGINS = ["https://*.app.example"]
    assert origin_is_allowed(origin, "internal:8000") is is_allowed
