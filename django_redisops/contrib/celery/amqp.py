"""The sending side: a task becomes an outbox row in the caller's transaction."""

import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery.app.amqp import AMQP
from celery.backends.rpc import RPCBackend
from celery.signals import task_postrun
from celery.utils.time import maybe_iso8601, maybe_make_aware
from django.core.exceptions import SynchronousOnlyOperation
from django.db import InterfaceError, OperationalError, connections

from django_redisops import outbox
from django_redisops.contrib.celery.envelopes import Envelope, Recorder, describe, open_envelope, rebuild
from django_redisops.core import key_part, payloads
from django_redisops.outbox.aliases import routed_database
from django_redisops.outbox.topics import MAX_TOPIC_LENGTH

logger = logging.getLogger("django_redisops.outbox")

_BROKER_HOLDS_DELAY = "celery_delayed_"  # The exchanges of Celery's native delayed delivery.


def destination_of(app: Any) -> str:
    return f"celery:{key_part(app.main or 'default')}"


class OutboxAMQP(AMQP):
    """`outbox=False`, on a task or a call, sends straight to the broker. `outbox_using` names a database."""

    app: Any
    task_protocols: Any

    def create_task_message(self, *args: Any, **kwargs: Any) -> Any:
        # Celery calls this just before it would have the result backend connect. That can wait until
        # somebody asks for the result, so an outage of the backend does not fail the call.
        self.app.backend.on_task_call = lambda producer, task_id: None
        return self.task_protocols[self.app.conf.task_protocol](*args, **kwargs)

    def send_task_message(self, producer: Any, name: str, message: Any, **options: Any) -> Any:
        task, backend = self.app.tasks.get(name), self.app.backend
        wanted = options.pop("outbox", getattr(task, "outbox", True))
        using = options.pop("outbox_using", getattr(task, "outbox_using", None))
        about = message.headers if "id" in message.headers else message.body  # Protocol 2, or 1.
        has_result = not about.get("ignore_result")
        # `apply_async(connection=...)` can name a broker that the relay would not find.
        if not wanted or _broker(producer.connection) != self._own_broker:
            if has_result:
                type(backend).on_task_call(backend, producer, about["id"])
            return self._send(producer, name, message, **options)

        recorder = Recorder()
        self._send(recorder, name, message, **options | {"retry": False})
        if has_result and isinstance(backend, RPCBackend) and not self.app.current_worker_task:
            recorder.envelopes[0]["declare"].append(describe(backend.binding))  # Where the reply goes.
        using = using or routed_database()
        due = _due(about.get("eta"), recorder.envelopes[0])
        sending = _Sending(self.app, using, name, str(about["id"]), due, recorder.envelopes)
        running = self.app.current_worker_task
        if running and _succeeds(about, running.request) and connections[using].in_atomic_block:
            # `retry()` and `replace()` send and then raise, which would roll the new message back.
            vars(running.request).setdefault("redisops_afterwards", []).append(sending)
        else:
            sending.store()
        return None

    @functools.cached_property
    def _send(self) -> Any:
        return self._create_task_sender()  # type: ignore[attr-defined]

    @functools.cached_property
    def _own_broker(self) -> Any:
        return _broker(self.producer_pool.connections.connection)


def _due(eta: Any, envelope: Envelope) -> datetime | None:
    moment = maybe_iso8601(eta)
    if not moment or envelope["options"].get("exchange", "").startswith(_BROKER_HOLDS_DELAY):
        return None
    return maybe_make_aware(moment)


def _succeeds(about: Any, request: Any) -> bool:
    """Whether a message retries or replaces the running task. Of a canvas, only the last task has its id."""
    nesting = about.get("replaced_task_nesting") or 0
    return about["id"] == request.id or nesting > (request.get("replaced_task_nesting") or 0)


def _broker(connection: Any) -> Any:
    """The same for every spelling of one broker. Kombu fills in defaults as it clones and connects."""
    if connection.alt:
        return list(connection.alt)
    info = connection.info()
    host = "127.0.0.1" if info["hostname"] == "localhost" else info["hostname"]
    return host, info["port"], info["virtual_host"]


@dataclass
class _Sending:
    app: Any
    using: str
    name: str
    task_id: str
    due: datetime | None
    envelopes: list[Envelope]  # The task, then its "task-sent" event if those are on.

    def store(self) -> None:
        connection = connections[self.using]
        try:
            self._enqueue()
        except SynchronousOnlyOperation:
            # `delay()` blocks an event loop without the outbox too, and no transaction is open there.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._store_and_disconnect).result()
        except (OperationalError, InterfaceError) as error:
            if connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"]:
                raise
            # There is nothing to commit with, and a retry caused by this outage must not be lost.
            logger.warning("The task %r bypasses the outbox, whose database failed: %r", self.name, error)
            if connection.connection is not None and not connection.is_usable():
                connection.close()
            self._send_directly()

    def _store_and_disconnect(self) -> None:
        try:
            self.store()
        finally:
            connections.close_all()

    def _enqueue(self) -> None:
        topic, due = key_part(self.name)[:MAX_TOPIC_LENGTH], self.due
        while self.envelopes:
            outbox.enqueue(
                destination_of(self.app),
                topic,
                self.envelopes[0],
                key=self.task_id,
                due=due,
                using=self.using,
            )
            self.envelopes, due = self.envelopes[1:], None

    def _send_directly(self) -> None:
        with self.app.producer_or_acquire() as producer:
            for envelope in self.envelopes:
                body, options, declare = open_envelope(payloads.dumps(envelope))
                policy = self.app.conf.task_publish_retry_policy
                producer.publish(
                    body, declare=[*map(rebuild, declare)], retry=True, retry_policy=policy, **options
                )


@task_postrun.connect
def _store_what_waited(task: Any, **kwargs: Any) -> None:
    for sending in vars(task.request).pop("redisops_afterwards", ()):
        sending.store()
