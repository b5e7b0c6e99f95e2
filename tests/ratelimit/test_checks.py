import pytest
from django.core import checks

from django_redisops.ratelimit import ratelimit
from tests.ratelimit.conftest import OURS, STACK
from tests.ratelimit.helpers import ok


def found(**options):
    return checks.run_checks(tags=["redisops"], **options)


def ids(**options):
    return [message.id.removeprefix("redisops.") for message in found(**options)]


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [
        ("RATE_LIMIT", "5/x", "'5/x' is not a rate"),
        ("RATE_LIMIT", {"rate": "5/m", "kye": "ip"}, "'kye' is not an option"),
        ("RATE_LIMIT", {"key": "ip"}, 'needs a "rate"'),
        ("RATE_LIMIT", {"rate": "5/m", "key": "no.such"}, "No module named 'no'"),
        ("RATE_LIMIT_RULES", {"a": "5"}, "for 'a', '5' is not a rate"),
        ("RATE_LIMIT_RULES", ["a"], "must be a dict"),
        ("RATE_LIMIT_RESPONSE", "tests.ratelimit.helpers.nothing", "nothing"),
        ("TRUSTED_PROXIES", ["proxy.invalid"], "'proxy.invalid'"),
        ("TRUSTED_PROXIES", True, "hops"),
    ],
)
def test_a_bad_setting_is_named(serve, configure, option, value, named):
    serve(a=ok)
    configure(**{option: value})
    (error,) = found()
    assert f'REDISOPS["{option}"]' in error.msg
    assert named in error.msg


@pytest.mark.parametrize(
    ("rates", "options", "named"),
    [
        (["5/x"], {}, "'5/x' is not a rate"),
        ([], {}, "needs a rate"),
        (["5/m"], {"key": "address"}, "key must be"),
        (["5/m"], {"methods": ["PSOT"]}, "methods must"),
        (["5/m"], {"methods": []}, "methods must"),
        (["5/m"], {"charge_on": 4010}, "charge_on must"),
        (["5/m"], {"group": ""}, "group must"),
    ],
)
def test_a_bad_decorator_fails_at_import(rates, options, named):
    with pytest.raises(ValueError, match=named):
        ratelimit(*rates, **options)


def test_a_decorator_without_parentheses_says_so(rf):
    with pytest.raises(TypeError, match="needs a rate"):
        ratelimit(ok)(rf.get("/"))


def test_rules_that_would_do_nothing(serve, configure, settings):
    serve(a=ok)
    configure(RATE_LIMIT_RULES={"a": "1/m", "/anything": None})
    assert ids() == []
    configure(RATE_LIMIT_RULES={"healthz": None})
    assert ids() == ["W102"]
    settings.MIDDLEWARE = STACK[:-1]
    assert sorted(ids()) == ["W101", "W102"]


def test_a_decorators_dotted_path_is_checked(serve):
    serve(a=ratelimit("1/m", key="no.such")(ok))
    assert ids() == ["E102"]


def test_limits_need_redis(serve, configure, settings):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.db"
    configure(URL=None)
    for middleware, view, expected in [
        ([OURS], ok, ["E003"]),
        ([], ratelimit("1/m")(ok), ["E003"]),
        ([], ok, []),
    ]:
        settings.MIDDLEWARE = middleware
        serve(a=view)
        assert ids() == expected


def test_deployment(serve, configure):
    serve(a=ok)
    assert {"W103", "W104"}.isdisjoint(ids(include_deployment_checks=True))
    configure(RATE_LIMIT_ENABLED=False, TRUSTED_PROXIES=["0.0.0.0/0"])
    assert {"W103", "W104"} <= set(ids(include_deployment_checks=True))


def test_middleware_order(serve, settings):
    serve(a=ok)
    settings.MIDDLEWARE = [OURS, *STACK[:-1]]
    assert "E101" in ids()
