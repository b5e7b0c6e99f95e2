"""The Celery app of the tests. Its broker and result backend come from the environment."""

from celery import Celery
from django.db import transaction
from kombu import Exchange, Queue

app = Celery("outbox-tests", amqp="django_redisops.contrib.celery:OutboxAMQP", set_as_current=False)
app.conf.update(
    broker_transport_options={"visibility_timeout": 1},
    task_queues=[Queue("celery"), Queue("topical", Exchange("topics", "topic"), routing_key="mail.#")],
    worker_hijack_root_logger=False,
    beat_schedule={"tick": {"task": "note", "schedule": 0.2, "args": ["tick"]}},
)


def leave(source, value):
    from tests.outbox.outboxapp.models import Receipt

    Receipt.objects.create(source=source, value=value)


@app.task(name="note", ignore_result=True)
def note(*values):
    leave("note", [repr(value) for value in values])


@app.task(name="urgent", ignore_result=True, outbox=False)
def urgent():
    leave("urgent", None)


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="total")
def total(numbers):
    return sum(numbers)


@app.task(name="flaky", bind=True)
def flaky(self):
    leave("flaky", [self.request.id, self.request.retries])
    with transaction.atomic():
        note.delay(self.request.retries)
        if self.request.retries < 2:
            raise self.retry(countdown=0.1)
    return "done"


@app.task(name="replaced", bind=True)
def replaced(self):
    with transaction.atomic():
        return self.replace(add.s(20, 22))


@app.task(name="replaced_by_many", bind=True)
def replaced_by_many(self, canvas):
    with transaction.atomic():
        note.delay("rolled back")
        return self.replace(app.signature(canvas))
