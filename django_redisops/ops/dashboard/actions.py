"""What each button does. A function takes the POST request, and returns the sentence to show."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpRequest

from django_redisops import ops
from django_redisops.ops.people import get_user
from django_redisops.ops.wording import audience, counted
from django_redisops.ratelimit import reset_refused
from django_redisops.sessions import end_sessions
from django_redisops.workers import send_control

ANSWER_SECONDS = 2


def chosen_letters(request: HttpRequest) -> dict[str, Any]:
    """The form has to say "all": an empty selection must never widen to everything."""
    which, ids, group = request.POST.get("which"), request.POST.getlist("id"), request.POST.get("group")
    if which == "all":
        return {}
    if which == "group" and group:
        return {"group": group}
    if which == "selected" and ids:
        return {"ids": ids}
    raise ValueError("No dead letters were selected, so nothing changed.")


def _exhume(method: str, done: str, request: HttpRequest) -> str:
    (letters,) = ops.dead_letters(request.POST.get("queue", ""))
    return f"{done} {counted(getattr(letters, method)(**chosen_letters(request)), 'dead letter')}."


def _control(command: str, done: str, request: HttpRequest) -> str:
    scope, _, target = request.POST.get("to", "").partition(":")
    if scope not in {"all", "role", "worker"}:
        raise ValueError("Choose all workers, a role or a worker.")
    rate = request.POST.get("rate", "") if command == "throttle" else None
    to = {} if scope == "all" else {scope: target}
    delivery = send_control(command, rate, timeout=ANSWER_SECONDS, **to)
    silent = " Those that did not will obey when they are back." if delivery.silent else ""
    return f"{done} {audience(scope, target)}. {counted(len(delivery.replies), 'worker')} answered.{silent}"


def _reset(request: HttpRequest) -> str:
    reset_refused(request.POST.get("id", ""))
    return "The caller has a full budget again."


def _end_sessions(request: HttpRequest) -> str:
    user = get_user(request.POST.get("id", ""))
    ended = end_sessions(user, keep=request.session)
    return f"Ended {counted(ended, 'session')} of {user.get_username()}."


ACTIONS: dict[str, Callable[[HttpRequest], str]] = {
    "retry": partial(_exhume, "retry", "Retried"),
    "discard": partial(_exhume, "discard", "Discarded"),
    "pause": partial(_control, "pause", "Paused"),
    "resume": partial(_control, "resume", "Resumed"),
    "throttle": partial(_control, "throttle", "Changed the throttle of"),
    "reset": _reset,
    "end_sessions": _end_sessions,
}
