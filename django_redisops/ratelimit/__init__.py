"""Rate limits for views, and for anything else."""

from django_redisops.ratelimit.budgets import Decision
from django_redisops.ratelimit.callers import client_ip
from django_redisops.ratelimit.decorators import ratelimit, ratelimit_exempt
from django_redisops.ratelimit.inspection import (
    RefusedCaller,
    amost_refused,
    areset_refused,
    areset_request,
    decision_for,
    most_refused,
    reset_refused,
    reset_request,
)
from django_redisops.ratelimit.limiter import Limiter
from django_redisops.ratelimit.middleware import RateLimitMiddleware

__all__ = [
    "Decision",
    "Limiter",
    "RateLimitMiddleware",
    "RefusedCaller",
    "amost_refused",
    "areset_refused",
    "areset_request",
    "client_ip",
    "decision_for",
    "most_refused",
    "ratelimit",
    "ratelimit_exempt",
    "reset_refused",
    "reset_request",
]
