"""Requests to Django's handlers, with no server in between."""

import asyncio
import io

from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings


def wsgi(**settings):
    with override_settings(**settings):
        handler = WSGIHandler()

    def get(path, cookie="", address="127.0.0.1", status="200"):
        def start_response(line, headers):
            assert line[:3] == status

        environ = {"REQUEST_METHOD": "GET", "PATH_INFO": path, "HTTP_COOKIE": cookie, "REMOTE_ADDR": address}
        environ["wsgi.input"] = io.BytesIO()
        handler(environ, start_response).close()

    return get


def asgi(**settings):
    with override_settings(**settings):
        handler = ASGIHandler()

    async def send(message):
        assert message.get("status", 200) == 200

    async def get(path, cookie="", address="127.0.0.1"):
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "GET", "path": path, "headers": [(b"cookie", cookie.encode())]}
        await handler(scope | {"client": (address, 1)}, incoming.get, send)

    return get


HANDLERS = {"WSGI": wsgi, "ASGI": asgi}
