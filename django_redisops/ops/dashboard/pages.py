"""What each page shows. A function takes the query string, and returns its template's context."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model

from django_redisops import ops
from django_redisops.conf import whole_number
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ops import people
from django_redisops.ops.conf import options
from django_redisops.ops.dashboard import charts
from django_redisops.ops.snapshot import Reader
from django_redisops.ops.usage import uses_sessions
from django_redisops.ops.wording import audience, figure, span
from django_redisops.outbox.dead import NAME as OUTBOX
from django_redisops.queues import DeadLetters, get_queue
from django_redisops.ratelimit import most_refused
from django_redisops.visits import online_users
from django_redisops.visits.checks import uses_visits

Query = Mapping[str, Any]
Context = dict[str, Any]

MINUTES = 60
PAGE_SIZE = 50
GROUPS_PER_QUEUE = 10
MAX_GROUPS = 200


def overview(query: Query) -> Context:
    report = ops.status(minutes=MINUTES)
    deepest = max((each.stats.depth for each in report.queues if each.stats), default=0)
    return {
        "title": "Redis operations",
        "status": report,
        "incomplete": any(each.stats is None for each in report.queues),
        "queues": [_queue_row(each, deepest) for each in report.queues],
        "outbox": [(each, span(each.oldest_age)) for each in report.outbox or ()],
        "nodes": [(node, span(node.latency)) for node in report.redis.nodes],
    }


def queue(query: Query) -> Context:
    name = get_queue(query.get("name", "")).name
    report = ops.status(minutes=MINUTES)
    if (found := next((each for each in report.queues if each.name == name and each.declared), None)) is None:
        raise LookupError(f"This project does not use the queue {name!r}.")
    target = {"wait": query.get("wait") or "20", "service_level": query.get("service_level") or "80"}
    row = _queue_row(found, found.stats.depth if found.stats else 0, **target)
    return {
        "title": f"Queue {name}",
        "findings": [each for each in report.findings if each.subject == name or found.stats is None],
        "row": row,
        "target": target,
        "staffings": [
            (each, f"{each.service_level:.1%}", span(each.mean_wait), f"{each.utilisation:.0%}")
            for each in (row["plan"].neighbours if row["plan"] else ())
        ],
    }


def _queue_row(found: ops.QueueStatus, deepest: int, **target: Any) -> Context:
    row: Context = {"queue": found, "stats": found.stats, "plan": None}
    if found.stats:
        row["age"] = span(found.stats.oldest_age)
        row["age_bar"] = charts.age_bar(found.stats.oldest_age, options.STATUS_MAX_AGE)
        row["depth_bar"] = charts.depth_bar(found.stats, deepest)
    if found.minutes:
        row["chart"] = chart = charts.throughput_chart(found.minutes)
        if found.declared and (chart.done or chart.failed):
            try:
                row["plan"] = plan = ops.plan_capacity(queue=get_queue(found.name), **target)
                row["peak"], row["handling"] = figure(plan.arrival_rate * 60), span(plan.handling)
            except (ValueError, RedisUnavailable) as error:
                row["no_plan"] = str(error)
    return row


def dead(query: Query) -> Context:
    reader, only = Reader(), query.get("queue") or None
    sections, unreadable = [], []
    for letters in ops.dead_letters(only):
        name, store = _origin(letters)
        if (count := reader.read(store, letters.count)) is None:
            unreadable.append(name)
        elif count:
            groups = (
                reader.read(store, partial(letters.groups, MAX_GROUPS if only else GROUPS_PER_QUEUE)) or []
            )
            rest = count - sum(group.count for group in groups)
            sections.append({"name": name, "count": count, "groups": groups, "rest": max(rest, 0)})
    return {"title": "Dead letters", "sections": sections, "unreadable": unreadable, "only": only}


def letters(query: Query) -> Context:
    (source,) = ops.dead_letters(query.get("queue", ""))
    group, number = query.get("group") or None, min(whole_number(query.get("page", 1), "The page"), 10**6)
    found = source.page(group=group, offset=(number - 1) * PAGE_SIZE, limit=PAGE_SIZE + 1)
    return {
        "title": f"Dead letters of {_origin(source)[0]}",
        "name": _origin(source)[0],
        "group": group,
        "letters": found[:PAGE_SIZE],
        **_paging(number, more=len(found) > PAGE_SIZE),
    }


def letter(query: Query) -> Context:
    (source,) = ops.dead_letters(query.get("queue", ""))
    if (found := source.get(query.get("id", ""))) is None:
        raise LookupError("There is no such dead letter. It may have been retried or discarded.")
    return {"title": f"Dead letter {found.id} of {found.queue}", "letter": found, "name": found.queue}


def _origin(source: Any) -> tuple[str, str]:
    is_queue = isinstance(source, DeadLetters)
    return (source.queue.name, source.queue.policy.store) if is_queue else (OUTBOX, "sql")


def _paging(number: int, *, more: bool) -> Context:
    return {"page": number, "previous_page": number - 1, "next_page": number + 1 if more else None}


def workers(query: Query) -> Context:
    report = ops.status()
    roles = {name for worker in report.workers or () for name in worker.roles}
    return {
        "title": "Workers",
        "status": report,
        "roles": sorted(roles | {"queues", OUTBOX} | {each.role for each in report.queues}),
        "workers": [(each, sorted(each.roles.items())) for each in report.workers or ()],
        "directives": [
            (each, audience(each.scope, each.target)) for each in report.pauses + report.throttles
        ],
    }


def callers(query: Query) -> Context:
    reader = Reader()
    found = reader.read("redis", lambda: most_refused(PAGE_SIZE))
    return {"title": "Rate limits", "redis": reader.redis, "callers": found}


def users(query: Query) -> Context:
    search, number = query.get("q", "").strip(), min(whole_number(query.get("page", 1), "The page"), 10**6)
    reader, model = Reader(), get_user_model()
    context = {"title": "Users", "search": search, "visits": uses_visits(), "sessions": uses_sessions()}
    if not search and not uses_visits():
        return context
    found = people.find_users(search) if search else online_users()
    shown = list(found.order_by(model.USERNAME_FIELD)[(number - 1) * PAGE_SIZE :][:PAGE_SIZE])
    count = found.count()
    return context | {
        "redis": reader.redis,
        "count": count,
        "people": people.activity(shown, reader),
        **_paging(number, more=count > number * PAGE_SIZE),
    }


def user(query: Query) -> Context:
    (found,) = people.activity([people.get_user(query.get("id", ""))], Reader())
    return {"title": f"Sessions of {found.user.get_username()}", "person": found, "sessions": uses_sessions()}
