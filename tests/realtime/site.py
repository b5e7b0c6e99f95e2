"""A small site for uvicorn: the two endpoints, a live page, and a view of the process's insides."""

import json
import mmap
import threading
from pathlib import Path

from django.contrib import auth
from django.core.asgi import get_asgi_application
from django.db.backends.signals import connection_created
from django.http import HttpResponse, JsonResponse
from django.urls import path

import django_redisops
from django_redisops import realtime

SCRIPT = Path(django_redisops.__file__).parent / "static/django_redisops/realtime.js"
PAGE = """<!doctype html><script type="module">
import { subscribe } from "/realtime.js";
Object.assign(window, { subscribe, seen: [], statuses: [], errors: [] });
window.live = subscribe({
  ...%s,
  onEvent: (event) => seen.push(event),
  onStatus: (status) => statuses.push(status),
  onError: (error) => errors.push(error.message),
});
</script>"""

page_queries = []


def application():
    from channels.routing import ProtocolTypeRouter, URLRouter

    from django_redisops.contrib.channels import RealtimeConsumer

    connection_created.connect(_watch_queries)
    sockets = URLRouter([path("events/", RealtimeConsumer.as_asgi())])
    return ProtocolTypeRouter({"http": get_asgi_application(), "websocket": sockets})


def _watch_queries(connection, **kwargs):
    if _note_query not in connection.execute_wrappers:
        connection.execute_wrappers.append(_note_query)


def _note_query(execute, sql, params, many, context):
    if "redisops_realtime_event" in sql:
        page_queries.append(params)
    return execute(sql, params, many, context)


def nosy_middleware(get_response):
    """Takes the session and a database connection on the way in, and queries again on the way out."""

    def middleware(request):
        is_known = request.user.is_authenticated
        response = get_response(request)
        response["X-User"] = (
            auth.get_user_model().objects.get(pk=request.user.pk).username if is_known else ""
        )
        return response

    return middleware


def _token(request):
    return realtime.token(None, request.GET.getlist("channel"), lifetime=request.GET.get("lifetime"))


def live_page(request):
    options = {
        "url": "/events/",
        "transport": request.GET["transport"],
        "token": _token(request),
        "refresh": f"/token/?{request.GET.urlencode()}",
        "cursor": realtime.cursor(request.GET.getlist("channel")),
    }
    return HttpResponse(PAGE % json.dumps(options))


def log_in(request):
    auth.login(request, auth.get_user_model().objects.get())
    return HttpResponse()


def count_in_session(request):
    request.session["count"] = request.session.get("count", 0) + 1
    return JsonResponse({"count": request.session["count"]})


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


async def insides(request):
    from django_redisops.realtime.hub import _hubs

    rooms = [room for hub in _hubs.values() for room in hub.audience.rooms.values()]
    return JsonResponse(
        {
            "page_queries": len(page_queries),
            "threads": threading.active_count(),
            "memory": resident_bytes(),
            "hubs": len(_hubs),
            "clients": sum(room.clients for room in rooms),
        }
    )


urlpatterns = [
    path("events/", realtime.sse_view),
    path("live/", live_page),
    path("token/", lambda request: JsonResponse({"token": _token(request)})),
    path("realtime.js", lambda request: HttpResponse(SCRIPT.read_text(), content_type="text/javascript")),
    path("login/", log_in),
    path("count/", count_in_session),
    path("insides/", insides),
]
