import asyncio
import contextlib

from django.http import HttpResponse
from django.test import AsyncClient, Client

from django_redisops.core import get_server


def ok(request, **kwargs):
    return HttpResponse("ok")


async def aok(request, **kwargs):
    return HttpResponse("ok")


def statuses(url, times, client=None, method="get", **extra):
    send = getattr(client or Client(), method)
    return [send(url, **extra).status_code for _ in range(times)]


def asgi_statuses(url, times, method="get", **extra):
    async def send():
        return [(await getattr(AsyncClient(), method)(url, **extra)).status_code for _ in range(times)]

    return asyncio.run(send())


def passing(count, then=1, status=200):
    return [status] * count + [429] * then


@contextlib.contextmanager
def round_trips(expected):
    before = get_server().round_trips
    yield
    assert get_server().round_trips - before == expected
