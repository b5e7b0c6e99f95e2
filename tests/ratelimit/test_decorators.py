import threading

import pytest
from django.contrib.auth.decorators import login_required
from django.contrib.auth.mixins import LoginRequiredMixin
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.test import Client
from django.utils.decorators import method_decorator
from django.views import View

from django_redisops.ratelimit import Limiter, decision_for, ratelimit, ratelimit_exempt, reset_request
from tests.ratelimit.helpers import aok, asgi_statuses, ok, passing, round_trips, statuses
from tests.support.waiting import eventually, in_parallel

pytestmark = pytest.mark.usefixtures("either_way")


class Page(View):
    def get(self, request):
        return HttpResponse()

    post = get


class AsyncPage(View):
    async def get(self, request):
        return HttpResponse()


def subclass(base, **attributes):
    return type("Subclass", (base,), attributes)


def test_stacked_limits_are_judged_once_in_one_round_trip(serve, configure):
    configure(RATE_LIMIT="10/m")
    serve(a=ratelimit("10/m")(ratelimit("10/m")(ratelimit("10/m", key="ip")(ok))), warm=ratelimit("1/s")(ok))
    statuses("/warm", 1)
    with round_trips(11):
        assert statuses("/a", 11) == passing(10)


def test_a_decorator_replaces_the_default(serve, configure):
    configure(RATE_LIMIT="1/m")
    serve(a=ratelimit("3/m")(ok))
    assert statuses("/a", 4) == passing(3)


def test_a_refusal_spends_nothing_from_another_callers_budget(serve):
    serve(login=ratelimit("1/m", key="ip")(ratelimit("2/m", key="post:name")(ok)))

    def attempt(address, times):
        return statuses("/login", times, method="post", data={"name": "ann"}, REMOTE_ADDR=address)

    assert attempt("192.0.2.1", 5) == passing(1, 4)
    assert attempt("192.0.2.2", 1) + attempt("192.0.2.3", 1) == passing(1)


@pytest.mark.parametrize("send", [statuses, asgi_statuses])
@pytest.mark.parametrize(
    "decorate",
    [
        lambda limit: limit(ok),
        lambda limit: limit(aok),
        *(
            decorate
            for base in (Page, AsyncPage)
            for decorate in (
                lambda limit, base=base: limit(base.as_view()),
                lambda limit, base=base: limit(subclass(base)).as_view(),
                lambda limit, base=base: subclass(base, get=limit(base.get)).as_view(),
                lambda limit, base=base: method_decorator(limit, name="get")(subclass(base)).as_view(),
                lambda limit, base=base: method_decorator(limit, name="dispatch")(subclass(base)).as_view(),
            )
        ),
    ],
)
def test_every_kind_of_view_under_wsgi_and_asgi(serve, configure, decorate, send):
    configure(RATE_LIMIT="1/m")
    serve(a=decorate(ratelimit("2/m")))
    assert send("/a", 3) == passing(2)


def test_classes_that_inherit_dispatch_have_separate_budgets(serve, rf):
    base = method_decorator(ratelimit("1/m"), name="dispatch")(subclass(Page))
    first, second = (type(name, (base,), {}).as_view() for name in ("First", "Second"))
    serve(a=first, b=second)
    assert statuses("/a", 2) + statuses("/b", 2) == passing(1) * 2
    request = rf.get("/")
    assert [view(request).status_code for view in (first, first, second, second)] == passing(1) * 2


def test_a_class_decorator_keeps_a_later_mixin_in_force(serve):
    guarded = type("Guarded", (ratelimit("5/m")(subclass(View)), LoginRequiredMixin, Page), {})
    serve(a=guarded.as_view())
    assert statuses("/a", 1) == [302]


def test_limits_on_a_class_and_its_methods_are_judged_together(serve):
    @method_decorator([ratelimit("9/h"), ratelimit("3/m")], name="dispatch")
    class Form(Page):
        post = method_decorator(ratelimit("1/m"))(Page.post)

    serve(a=Form.as_view())
    assert statuses("/a", 4, method="post") == passing(1, 3)
    assert statuses("/a", 1, method="head") + statuses("/a", 2) == passing(2)


def test_other_methods_keep_the_default(serve, configure, settings):
    configure(RATE_LIMIT="3/m")
    serve(a=ratelimit("1/m", methods=["post"])(ok), b=ratelimit("1/m", methods="GET")(ok))
    assert statuses("/a", 2, method="post") == passing(1)
    assert statuses("/a", 4) == (passing(3) if "ratelimit" in settings.MIDDLEWARE[-1] else [200] * 4)
    assert statuses("/b", 1) + statuses("/b", 1, method="head") == passing(1)


def test_exempt_classes_and_methods(serve, configure):
    configure(RATE_LIMIT="0/m")
    serve(
        a=ratelimit_exempt(subclass(Page)).as_view(),
        b=subclass(Page, get=ratelimit_exempt(Page.get)).as_view(),
        c=ratelimit_exempt(subclass(AsyncPage)).as_view(),
        own=ratelimit_exempt(ratelimit("0/m")(ok)),
    )
    assert [Client().get(url).status_code for url in ("/a", "/b", "/c", "/own")] == passing(3)


def test_a_decorator_that_nobody_can_see_still_limits(serve):
    inner = ratelimit("2/m")(ok)
    serve(a=lambda request: inner(request), b=ratelimit("9/m")(lambda request: inner(request)))
    assert statuses("/a", 3) + statuses("/b", 3) == passing(2) * 2


def test_a_group_is_shared_by_views_and_a_limiter(serve):
    serve(a=ratelimit("3/m", group="export")(ok), b=ratelimit("3/m", group="export", cost=2)(ok))
    assert statuses("/b", 2) + statuses("/a", 2) == passing(1) * 2
    Limiter("export", "3/m").reset("ip:127.0.0.1")
    assert statuses("/a", 1) == [200]


def test_rate_key_and_cost_as_functions(serve):
    def plan(request):
        return {"free": "2/m", "pro": ["5/m", (50, 3600)], "staff": None}[request.GET["plan"]]

    async def tenant(request):
        return request.GET["tenant"]

    serve(a=ratelimit(plan, key=tenant, cost=lambda request: request.GET.get("rows", 1))(ok))
    assert statuses("/a?plan=free&tenant=1", 3) == passing(2)
    assert asgi_statuses("/a?plan=pro&tenant=1", 4) == passing(3)
    assert statuses("/a?plan=pro&tenant=2&rows=2", 3) == passing(2)
    assert statuses("/a?plan=staff&tenant=1", 2) == [200, 200]


@pytest.mark.django_db(transaction=True)
def test_functions_may_use_the_orm_in_an_async_view(serve):
    User.objects.create_user("ann")
    serve(a=ratelimit("1/m", key=lambda request: User.objects.get())(aok))
    assert statuses("/a", 2) == passing(1)


def test_a_function_runs_behind_the_decorators_around_it(serve, log_in):
    limit = ratelimit(lambda request: f"{len(request.user.email) + 1}/m")
    serve(a=login_required(limit(ok)))
    assert statuses("/a", 1) == [302]
    assert statuses("/a", 2, log_in("ann")) == passing(1)


@pytest.mark.parametrize("nothing", [None, "", "  "])
def test_an_empty_key_falls_back_to_the_caller(serve, nothing):
    serve(a=ratelimit("1/m", key=lambda request: request.GET.get("key", nothing))(ok))
    assert statuses("/a?key=ip:192.0.2.1", 1) == [200]
    assert statuses("/a", 2, REMOTE_ADDR="192.0.2.1") + statuses("/a", 2) == passing(1) * 2


def test_two_key_functions_never_share_a_budget(serve):
    by_user, by_team = (ratelimit("1/m", key=lambda request, n=name: request.GET[n]) for name in "ut")
    serve(a=by_user(by_team(ok)))
    assert statuses("/a?u=1&t=2", 1) + statuses("/a?u=2&t=1", 2) == passing(2)


def test_field_keys_ignore_case_and_header_keys_stay_out_of_redis(serve, raw_redis):
    serve(a=ratelimit("1/m", key="get:name")(ok), b=ratelimit("1/m", key="header:X-Api-Key")(ok))
    names = ["Ann", " ann ", "\uff41nn", "{x}|*\n" * 999]
    assert [Client().get("/a", {"name": name}).status_code for name in names] == [200, 429, 429, 200]
    keys = ["s3cret", "s3cret", "other"]
    assert [Client().get("/b", headers={"X-API-Key": key}).status_code for key in keys] == [200, 429, 200]
    assert raw_redis.keys("*s3cret*") == []


def sign_in(request):
    return HttpResponse(status=200 if request.GET.get("password") == "right" else 401)


@pytest.mark.parametrize("algorithm", ["fixed", "sliding", "bucket"])
@pytest.mark.parametrize("charge_on", [401, [401, 403], lambda request, response: response.status_code > 400])
def test_only_failures_are_charged(serve, charge_on, algorithm, client):
    serve(a=ratelimit("2/m", charge_on=charge_on, algorithm=algorithm)(sign_in))
    assert statuses("/a", 1) == [401]
    assert [client.get("/a?password=right")["X-RateLimit-Remaining"] for _ in range(3)] == ["1"] * 3
    assert asgi_statuses("/a?password=right", 2) == [200, 200]
    assert statuses("/a", 2) + statuses("/a?password=right", 1) == passing(1, 2, 401)


def test_an_error_is_charged_as_the_response_it_becomes(serve):
    def forbidden(request):
        raise PermissionDenied

    serve(a=ratelimit("1/m", charge_on=403)(forbidden), b=ratelimit("1/m", charge_on=401)(forbidden))
    assert statuses("/a", 2) + statuses("/b", 2) == [403, 429, 403, 403]


def test_parallel_failed_logins_do_not_slip_past(serve):
    arrived, lock = [], threading.Lock()

    def arrive():
        with lock:
            arrived.append(1)

    def slow_failure(request):
        arrive()
        eventually(lambda: len(arrived) >= 20)  # No failure is known before every attempt is judged.
        return HttpResponse(status=401)

    def refuse(request, decision):
        arrive()
        return HttpResponse(status=429)

    serve(a=ratelimit("3/m", charge_on=401, response=refuse)(slow_failure))
    assert sorted(in_parallel(lambda _: Client().get("/a").status_code, 20)) == passing(3, 17, 401)


def test_a_view_can_read_and_reset_its_limits(serve):
    def view(request):
        if "reset" in request.GET:
            reset_request(request)
        return HttpResponse(decision_for(request).remaining)

    serve(a=ratelimit("3/m", "5/h")(view))
    assert [Client().get(url).text for url in ("/a", "/a", "/a?reset", "/a")] == ["2", "1", "3", "2"]


def test_an_observed_limit_reports_and_never_refuses(serve, announced, client):
    serve(a=ratelimit("1/m", observe=True)(ratelimit("3/m")(ok)))
    assert client.get("/a")["X-RateLimit-Limit"] == "3"
    assert statuses("/a", 3) == passing(2)
    assert [(d.allowed, d.exceeded, d.limit) for _, d in announced] == [(True, True, 1)] * 2 + [
        (False, True, 3)
    ]


def test_an_outage_is_a_503(serve, own_redis, caplog):
    serve(a=ratelimit("1/m")(ok), b=ratelimit("1/m")(aok))
    own_redis.stop()
    assert statuses("/a", 1) + asgi_statuses("/b", 1) == [503, 503]
    assert "Redis is unreachable" in caplog.text


@pytest.mark.parametrize("wrap", [lambda limit: limit, method_decorator])
def test_a_handler_has_one_budget_whichever_method_reaches_it(serve, wrap):
    class Search(View):
        @wrap(ratelimit("3/m"))
        def get(self, request):
            return HttpResponse()

        def post(self, request):
            return self.get(request)

        put = get

    serve(a=Search.as_view())
    found = [statuses("/a", 1, method=method)[0] for method in ["get", "post", "put"] * 2]
    assert found == passing(3, 3)
