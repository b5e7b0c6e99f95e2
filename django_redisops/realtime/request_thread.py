"""Giving back what Django lent to a request, for the long time that its response stays open."""

from asgiref.sync import SyncToAsync, sync_to_async
from django.db import connections


async def release_request_thread() -> None:
    """Close the connections that middleware opened, and end the thread that it ran in.

    Django's ASGI handler keeps a thread for each request until the response ends. asgiref has no call to
    end it sooner, but starts another if the request needs one again.
    """
    await sync_to_async(_close_connections)()
    context = SyncToAsync.thread_sensitive_context.get(None)
    if context is None or getattr(context, "_executor", None):  # The thread is not this request's own.
        return
    if executor := SyncToAsync.context_to_thread_executor.pop(context, None):
        executor.shutdown(wait=False)


def _close_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # As in a TestCase.
            connection.close()
