"""The hub's queries, when the database stops answering without an error."""

import asyncio
import threading
import time
from contextlib import aclosing

import pytest

from django_redisops import realtime
from django_redisops.realtime import history, reader
from django_redisops.realtime.streams import Stream
from tests.realtime.support import run

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.fixture
def first_event(monkeypatch):
    monkeypatch.setattr(reader, "PATIENCE_SECONDS", 0.2)
    realtime.publish("c", None)

    async def read():
        stream = await Stream.open(realtime.read_token(realtime.token(None, "c")), "0")
        async with asyncio.timeout(20), aclosing(stream.parcels()) as parcels:
            return await anext(parcel.end async for parcel in parcels if parcel.type == "event")

    return lambda: run(read())


def test_a_connection_that_went_silent_is_replaced(first_event, monkeypatch):
    page, threads, test_is_over = history.page, [], threading.Event()

    def silent_in_the_first_thread(*args):
        threads.append(threading.current_thread())
        if threads[-1] is threads[0]:
            test_is_over.wait()
            raise OSError
        return page(*args)

    monkeypatch.setattr(history, "page", silent_in_the_first_thread)
    try:
        assert first_event() == 1
    finally:
        test_is_over.set()
    threads[0].join(20)
    assert not threads[0].is_alive()


def test_a_database_that_is_only_slow_is_waited_for(first_event, monkeypatch):
    page = history.page
    monkeypatch.setattr(history, "page", lambda *args: (page(*args), time.sleep(0.3))[0])
    assert first_event() == 1
