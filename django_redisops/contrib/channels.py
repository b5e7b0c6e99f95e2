"""Realtime events over WebSocket, as a Channels consumer. See docs/realtime.md."""

import asyncio
import contextlib
from urllib.parse import parse_qsl

from channels.generic.websocket import AsyncWebsocketConsumer  # type: ignore[import-untyped,unused-ignore]

from django_redisops.exceptions import TemporarilyUnavailable
from django_redisops.realtime.cursors import InvalidCursor
from django_redisops.realtime.origins import origin_is_allowed
from django_redisops.realtime.streams import Stream
from django_redisops.realtime.tokens import InvalidToken, read_token

SUBPROTOCOL = "redisops.v1"
TOKEN_PREFIX = "token."  # A browser can set no header but the subprotocols.

# Close codes: 4000 plus the status that the SSE view would answer.
BAD_CURSOR, FORBIDDEN, UNAVAILABLE = 4400, 4403, 4503
_FOREIGN_ORIGIN = "The page's origin is in neither ALLOWED_HOSTS nor CSRF_TRUSTED_ORIGINS."


class RealtimeConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    """Sends the token's channels, from `?cursor=` or from now. What the client sends is ignored."""

    channel_layer_alias = None  # Even a project that has a layer spends nothing on it here.
    _sending: asyncio.Task[None] | None = None

    async def __call__(self, *args: object) -> None:
        try:
            await super().__call__(*args)
        finally:
            if self._sending is not None:
                self._sending.cancel()

    async def connect(self) -> None:
        headers = {name: value.decode("latin-1") for name, value in self.scope.get("headers", ())}
        query = dict(parse_qsl(self.scope.get("query_string", b"").decode("latin-1")))
        offered = self.scope.get("subprotocols") or ()
        tokens = (name.removeprefix(TOKEN_PREFIX) for name in offered if name.startswith(TOKEN_PREFIX))
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in offered else None
        if not origin_is_allowed(headers.get(b"origin"), headers.get(b"host", "")):
            # A browser tells a page nothing about a refused handshake, so our client would try for ever.
            if subprotocol:
                await self.accept(subprotocol)
            await self.close(FORBIDDEN, _FOREIGN_ORIGIN)
            return
        try:
            grant = read_token(next(tokens, query.get("token", "")))
            stream = await Stream.open(grant, query.get("cursor", ""))
        except (InvalidToken, InvalidCursor, TemporarilyUnavailable) as error:
            await self.accept(subprotocol)
            code = {InvalidToken: FORBIDDEN, InvalidCursor: BAD_CURSOR}.get(type(error), UNAVAILABLE)
            await self.close(code, str(error))
        else:
            await self.accept(subprotocol)
            self._sending = asyncio.create_task(self._send_all(stream))

    async def _send_all(self, stream: Stream) -> None:
        with contextlib.suppress(OSError):  # How an ASGI server says that the client has gone.
            async with contextlib.aclosing(stream.parcels()) as parcels:
                async for parcel in parcels:
                    for message in parcel.messages:
                        await self.send(text_data=message)
            await self.close(1000)
