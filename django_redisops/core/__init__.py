"""What every feature needs to talk to Redis.

An operation is written once, as a generator that yields steps and receives their results:

    def _count(key: str) -> Op[int]:
        return int((yield Command("GET", key)) or 0)

`run(_count(key))` performs it with blocking I/O, and `await arun(_count(key))` on the event loop.
"""

from django_redisops.core.commands import Command, Script
from django_redisops.core.driver import INTERRUPTIONS, Op, Sleep, Step, arun, run
from django_redisops.core.endpoint import redis_is_configured
from django_redisops.core.keys import key_part, key_prefix
from django_redisops.core.server import Server, get_server
from django_redisops.core.steps import Blocking, Pipeline, SyncCall, raise_first_error
from django_redisops.core.subscription import Subscription

__all__ = [
    "INTERRUPTIONS",
    "Blocking",
    "Command",
    "Op",
    "Pipeline",
    "Script",
    "Server",
    "Sleep",
    "Step",
    "Subscription",
    "SyncCall",
    "arun",
    "get_server",
    "key_part",
    "key_prefix",
    "raise_first_error",
    "redis_is_configured",
    "run",
]
