import base64

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.urls import include, path
from rest_framework import authentication, decorators, permissions, routers, views, viewsets
from rest_framework.authtoken.models import Token
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response

from django_redisops.ratelimit import ratelimit, ratelimit_exempt
from tests.ratelimit.helpers import passing, statuses

pytestmark = pytest.mark.django_db
AUTHENTICATORS = [authentication.TokenAuthentication, authentication.SessionAuthentication]


class Private(views.APIView):
    authentication_classes = AUTHENTICATORS
    permission_classes = [permissions.IsAuthenticated]
    throttle_classes = []

    def get(self, request):
        return Response({})


def with_token(name):
    token = Token.objects.create(user=User.objects.create_user(name))
    return Client(headers={"Authorization": f"Token {token.key}"})


def as_api_view(function):
    return decorators.api_view(["GET"])(decorators.authentication_classes(AUTHENTICATORS)(function))


def test_token_users_count_as_users_and_failures_by_address(serve, configure):
    configure(RATE_LIMIT="2/m")
    serve(a=Private.as_view())
    assert statuses("/a", 3, with_token("ann")) == passing(2)
    assert statuses("/a", 1) + statuses("/a", 2, headers={"Authorization": "Token no"}) == [401, 401, 429]
    assert statuses("/a", 1, REMOTE_ADDR="192.0.2.1") == [401]
    bob = with_token("bob")
    assert [bob.get("/a")["X-RateLimit-Remaining"] for _ in range(2)] == ["1", "0"]
    refusal = bob.get("/a")
    assert (refusal.json()["status"], refusal["Retry-After"]) == (429, "60")


def test_a_session_user_shares_a_budget_with_their_token_and_is_refused_without_sql(
    serve, configure, log_in, django_assert_num_queries
):
    configure(RATE_LIMIT="2/m")
    serve(a=Private.as_view())
    ann = log_in("ann")
    token = {"Authorization": f"Token {Token.objects.create(user=ann.user).key}"}
    assert statuses("/a", 1, ann) + statuses("/a", 1, headers=token) == [200, 200]
    with django_assert_num_queries(0):
        assert statuses("/a", 1, ann) == [429]
    assert statuses(
        "/a", 1, ann, headers={"Authorization": with_token("bob").defaults["HTTP_AUTHORIZATION"]}
    ) == [200]


@pytest.mark.parametrize(
    "decorate",
    [
        lambda limit: limit(Private.as_view()),
        lambda limit: limit(type("Whole", (Private,), {})).as_view(),
        lambda limit: type("Method", (Private,), {"get": limit(Private.get)}).as_view(),
        lambda limit: limit(as_api_view(lambda request: Response({}))),
        lambda limit: as_api_view(limit(lambda request: Response({}))),
    ],
)
def test_a_decorator_anywhere_on_an_api_view(serve, either_way, configure, decorate):
    configure(RATE_LIMIT="1/m")
    serve(a=decorate(ratelimit("2/m")))
    assert statuses("/a", 3, with_token("ann")) + statuses("/a", 3, with_token("bob")) == passing(2) * 2


def test_viewset_actions(serve, either_way, configure):
    class Orders(viewsets.ViewSet):
        @ratelimit("2/m")
        def list(self, request, format=None):
            return Response([])

        @ratelimit("2/m")
        def create(self, request):
            raise ValidationError

        @ratelimit_exempt
        def retrieve(self, request, pk):
            return Response({})

        @ratelimit("3/m")
        @decorators.action(detail=True)
        def invoice(self, request, pk):
            return Response({})

    configure(RATE_LIMIT="1/m")
    router = routers.DefaultRouter()
    router.register("orders", Orders, basename="order")
    serve(path("", include(router.urls)))
    assert statuses("/orders/", 2) + statuses("/orders.json", 1) == passing(2)
    assert Client().post("/orders/")["X-RateLimit-Remaining"] == "1"
    assert statuses("/orders/", 2, method="post") == [400, 429]
    assert statuses("/orders/1/", 3) == [200] * 3
    assert statuses("/orders/1/invoice/", 4) == passing(3)


def test_functions_see_only_permitted_requests_and_the_rest_meet_the_default(serve, configure):
    configure(RATE_LIMIT="1/m")
    serve(a=ratelimit(lambda request: f"{len(request.auth.user.username)}/m")(Private.as_view()))
    assert statuses("/a", 4, with_token("ann")) == passing(3)
    assert statuses("/a", 2) == [401, 429]


def test_a_limit_by_address_stops_password_guessing_before_authentication(serve, either_way):
    User.objects.create_user("ann", password="right")
    view = Private.as_view(authentication_classes=[authentication.BasicAuthentication])
    serve(a=ratelimit("2/m", key="ip", charge_on=401)(view))

    def attempt(password):
        credentials = base64.b64encode(f"ann:{password}".encode()).decode()
        return Client().get("/a", headers={"Authorization": f"Basic {credentials}"}).status_code

    assert [attempt(password) for password in ("right", "a", "b", "right")] == [200, 401, 401, 429]


def test_a_key_from_a_json_body(serve, either_way):
    serve(a=ratelimit("1/m", key="post:name")(decorators.api_view(["POST"])(lambda request: Response({}))))
    bodies = ['{"name": "ann"}', '{"name": "ANN"}', '{"name": "bob"}', "{", "{", "[]"]
    found = [Client().post("/a", body, content_type="application/json").status_code for body in bodies]
    assert found == [200, 429, 200, 400, 429, 429]


def test_an_outage_is_a_503(serve, own_redis):
    serve(a=Private.as_view())
    own_redis.stop()
    assert statuses("/a", 1, with_token("ann")) + statuses("/a", 1) == [503, 503]


class Notes(viewsets.ViewSet):
    def list(self, request, format=None):
        return Response([])

    @ratelimit("2/m")
    def update(self, request, pk, format=None):
        return Response({})

    def partial_update(self, request, pk):
        return self.update(request, pk)  # As UpdateModelMixin does.


def notes_urls(**options):
    router = routers.DefaultRouter(**options)
    router.register("notes", Notes, basename="note")
    return router.urls


def test_patch_draws_on_the_budget_of_the_update_that_it_calls(serve, either_way):
    serve(*notes_urls())
    assert statuses("/notes/1/", 1, method="put") + statuses("/notes/1/", 2, method="patch") == passing(2)
    assert statuses("/notes/1/", 1, method="put") == [429]


def test_a_format_suffix_buys_no_budget_on_routes_without_a_trailing_slash(serve, either_way):
    serve(*notes_urls(trailing_slash=False))
    assert statuses("/notes/1", 1, method="put") + statuses("/notes/1.json", 2, method="put") == passing(2)


def test_a_rule_by_path_covers_format_suffixes(serve, configure):
    configure(RATE_LIMIT_RULES={"/api/": "9/m", "/api/notes/": "2/m"})
    serve(path("api/", include(notes_urls())))
    assert statuses("/api/notes/", 1) + statuses("/api/notes.json", 2) == passing(2)
