import json
import re
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_redisops.core import key_part, payloads
from django_redisops.core.responses import problem
from django_redisops.core.routes import RouteTable
from django_redisops.exceptions import InvalidPayload

LOOP = []
LOOP.append(LOOP)
any_text = st.text(st.characters(exclude_categories=()), max_size=300)


@given(any_text)
def test_a_key_part_is_short_plain_and_its_own(text):
    part = key_part(text)
    assert re.fullmatch(r"[\w.:/@~%#-]{1,200}", part, re.ASCII)
    assert part == text or key_part(part) != part


any_json = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats() | st.text() | any_text,
    lambda inner: st.lists(inner) | st.dictionaries(any_text, inner),
    max_leaves=5,
)


@given(any_json)
def test_payloads_are_read_as_python_reads_json(value):
    encoded = json.dumps(value)
    assert (
        repr(payloads.loads(encoded)) == repr(payloads.loads(encoded.encode())) == repr(json.loads(encoded))
    )


def test_payloads_keep_precision():
    moment = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)
    given = [
        Decimal("0.10"),
        uuid.UUID(int=1),
        moment,
        date(2030, 1, 2),
        timedelta(seconds=1),
        2**70,
        "\0\ud800\n",
    ]
    assert payloads.loads(payloads.dumps(given).encode()) == [
        "0.10",
        "00000000-0000-0000-0000-000000000001",
        "2030-01-02T03:04:05.678901+00:00",
        "2030-01-02",
        "P0DT00H00M01S",
        2**70,
        "\0\ud800\n",
    ]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [({1}, "set has no JSON form"), (float("nan"), "not JSON"), (b"x", "bytes"), (LOOP, "not JSON")],
)
def test_what_is_not_json_is_refused(payload, cause):
    with pytest.raises(InvalidPayload, match=cause):
        payloads.dumps({"value": payload})


def test_an_oversized_payload_is_refused():
    with pytest.raises(InvalidPayload, match="too large"):
        payloads.dumps("x" * payloads.MAX_PAYLOAD_BYTES)


@pytest.mark.parametrize(
    "accept", ["*/*", "application/json", "", "text/html;q=0.1, application/json", "a/b;x*=y'z'%", ";;"]
)
def test_programs_get_problem_details(rf, accept):
    response = problem(rf.get("/", headers={"accept": accept}), 429, "Slow down.", 1.2)
    assert (response["Content-Type"], response["Retry-After"]) == ("application/problem+json", "2")
    assert json.loads(response.content)["status"] == 429


def test_browsers_get_an_escaped_page(rf):
    response = problem(rf.get("/", headers={"accept": "text/html,*/*;q=0.8"}), 503, "<b>")
    assert b"<p>&lt;b&gt;</p>" in response.content


@pytest.mark.parametrize(
    ("path", "view_name", "expected"),
    [
        ("/api/login", "admin:login", "name"),
        ("/api", "x", "api"),
        ("/api/v2/x", "admin:index", "v2"),
        ("/apiary", "x", None),
        ("/", "x", "home"),
        ("/x", "admin:deep:page", "namespace"),
    ],
)
def test_the_most_specific_route_wins(path, view_name, expected):
    table = RouteTable(
        {"admin:login": "name", "admin:*": "namespace", "/api/": "api", " /api/v2/*": "v2", "/": "home"}
    )
    match = SimpleNamespace(view_name=view_name, namespace=view_name.rpartition(":")[0])
    assert table.find(path, match, None) == expected
