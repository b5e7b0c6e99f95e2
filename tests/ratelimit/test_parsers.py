from datetime import timedelta
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_redisops.ratelimit.proxies import MAX_HOPS, find_client, parse_address, parse_proxies
from django_redisops.ratelimit.rates import MAX_COUNT, parse_rates


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(
            (text, [(5, 60_000)])
            for text in ("5/m", "5/min", "5/minute", "5 per minute", " 5 / MIN\n", "5r/m")
        ),
        ("100/5m", [(100, 300_000)]),
        ("100 requests per 5 minutes", [(100, 300_000)]),
        ("100/300", [(100, 300_000)]),
        ("1/1.5h", [(1, 5_400_000)]),
        ("10/s,1,000/day; 0/w", [(10, 1000), (1000, 86_400_000), (0, 604_800_000)]),
        ((5, timedelta(minutes=1)), [(5, 60_000)]),
        (["1/s", [2, 60]], [(1, 1000), (2, 60_000)]),
    ],
)
def test_rates_as_meant(written, meant):
    assert list(parse_rates(written)) == meant


@pytest.mark.parametrize(
    "written",
    [
        "5/x",
        "5",
        "5/",
        "/m",
        "",
        "-1/m",
        "1.5/m",
        "1,5/m",
        "5/0s",
        "5/month",
        "5/11000d",
        "9" * 5000 + "/m",
        5,
        [],
        None,
    ],
    ids=lambda written: repr(written)[:20],
)
def test_what_is_no_rate(written):
    with pytest.raises(ValueError, match="rate"):
        parse_rates(written)


UNITS = {"s": 1, "sec": 1, "m": 60, "minutes": 60, "hr": 3600, "hour": 3600, "d": 86400, "days": 86400}
spaces = st.sampled_from(["", " ", "\t ", "\u00a0"])


@st.composite
def written_rates(draw):
    count, multiple = draw(st.integers(0, MAX_COUNT)), draw(st.none() | st.integers(1, 3000))
    unit = draw(st.sampled_from(sorted(UNITS)))
    number = format(count, draw(st.sampled_from(["", ",", "_"])))
    text = draw(spaces).join(
        ["", number, draw(st.sampled_from(["/", " per "])), str(multiple or ""), unit, ""]
    )
    return draw(st.sampled_from([text, text.upper()])), (count, (multiple or 1) * UNITS[unit] * 1000)


@given(st.lists(written_rates(), min_size=1, max_size=4), st.sampled_from([",", ", ", ";"]))
def test_any_spelling_of_rates(rates, separator):
    assert list(parse_rates(separator.join(text for text, _ in rates))) == [rate for _, rate in rates]


@given(st.text() | st.text("0123456789/,._ msdper", max_size=12))
def test_any_text_is_a_usable_rate_or_a_clear_error(text):
    try:
        rates = parse_rates(text)
    except ValueError as error:
        assert "rate" in str(error)  # noqa: PT017
    else:
        assert all(0 <= limit <= MAX_COUNT and period >= 1 for limit, period in rates)


NETWORKS = parse_proxies(["10.0.0.0/8", "fd00::/8"])
proxies = st.ip_addresses(network="10.0.0.0/8") | st.ip_addresses(network="fd00::/8")
clients = st.ip_addresses(network="192.0.2.0/24") | st.ip_addresses(network="2001:db8::/32")
forgeries = st.text() | st.lists((proxies | clients).map(str), max_size=40).map(",".join)


@given(forgeries, clients, st.lists(proxies, min_size=1, max_size=5), st.data())
def test_whatever_a_client_sends_the_proxies_name_it(forged, client, chain, data):
    def written(address):
        forms = ["{}", " {} ", "{}:443", "::ffff:{}"] if address.version == 4 else ["{}", "[{}]", "[{}]:443"]
        return data.draw(st.sampled_from(forms)).format(address)

    header = ",".join([forged, *map(written, [client, *chain[:-1]])])
    assert find_client(chain[-1], header, NETWORKS) == client
    assert find_client(chain[-1], header, len(chain)) == client


@given(forgeries, clients)
def test_an_untrusted_peer_is_always_the_client(forged, peer):
    assert {find_client(peer, forged, trusted) for trusted in (NETWORKS, (), 0)} == {peer}


def test_odd_chains():
    peer = ip_address("10.0.0.1")
    assert find_client(peer, "192.0.2.1, unknown", NETWORKS) == peer
    assert find_client(peer, "192.0.2.1", 3) == ip_address("192.0.2.1")
    assert find_client(peer, "192.0.2.1" + ",10.0.0.2" * MAX_HOPS * 1000, NETWORKS) == ip_address("10.0.0.2")
    assert find_client(None, "192.0.2.1", NETWORKS) is None
    assert find_client(None, "192.0.2.1", parse_proxies("127.0.0.1")) == ip_address("192.0.2.1")
    assert parse_address("fe80::1%eth0") == ip_address("fe80::1")
