import pytest
from django.core import checks

OURS = "django_redisops.sessions.SessionMiddleware"
DJANGOS = "django.contrib.sessions.middleware.SessionMiddleware"
AUTH = "django.contrib.auth.middleware.AuthenticationMiddleware"


def found(**kwargs):
    return [message.id for message in checks.run_checks(tags=["redisops"], **kwargs)]


@pytest.mark.parametrize(
    ("middleware", "expected"),
    [
        ([OURS, AUTH], []),
        ([DJANGOS], ["redisops.E202"]),
        ([OURS, DJANGOS], ["redisops.E202"]),
        ([AUTH, OURS], ["redisops.E203"]),
    ],
)
def test_middleware_order(settings, middleware, expected):
    settings.MIDDLEWARE = middleware
    assert found() == expected


def test_the_middleware_with_another_engine_warns_and_works(settings, client):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
    assert found() == ["redisops.W201"]
    client.get("/do", **{"test.do": lambda request: request.session.update({"n": 1})})
    assert client.session["n"] == 1


def test_sessions_need_redis(configure):
    configure(URL=None)
    assert found() == ["redisops.E003"]


def test_insecure_cookies_are_reported_without_djangos_app(settings):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "django.contrib.sessions"]
    settings.SESSION_COOKIE_HTTPONLY = False
    assert {"redisops.W204", "redisops.W205"} <= set(found(include_deployment_checks=True))
