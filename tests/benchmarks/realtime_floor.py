"""An ASGI application that passes each message of Redis on to its channel's clients, and stores nothing."""

import asyncio
from collections import defaultdict
from urllib.parse import parse_qs

import redis.asyncio
from django.conf import settings


def frame(data):
    return {"type": "http.response.body", "body": b"data: %b\n\n" % data, "more_body": True}


class FanOut:
    def __init__(self):
        self.audiences, self.passing_on = defaultdict(list), None

    async def __call__(self, scope, receive, send):
        self.passing_on = self.passing_on or asyncio.create_task(self.pass_on())
        self.audiences[b"bare:" + parse_qs(scope["query_string"])[b"channel"][0]].append(send)
        await send({"type": "http.response.start", "status": 200})
        await send(frame(b'"ready"'))
        await asyncio.Event().wait()

    async def pass_on(self):
        pubsub = redis.asyncio.Redis(**settings.EVENTSTREAM_REDIS).pubsub(ignore_subscribe_messages=True)
        await pubsub.psubscribe("bare:*")
        async for message in pubsub.listen():
            for send in self.audiences[message["channel"]]:
                await send(frame(message["data"]))
