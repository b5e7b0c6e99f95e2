"""Witnesses. The shop's own handlers ignore a repeat, or an order that does not exist, and so hide both."""

from celery.signals import task_prerun
from django.db.models.signals import post_save
from django.dispatch import receiver
from shop.models import Order

from django_redisops import outbox
from django_redisops.queues import Queue
from tests.faults.history import record
from tests.faults.site.models import Receipt
from tests.faults.site.timing import dawdle, work
from tests.faults.terms import NOTICE_SHARDS, state

jobs = Queue("jobs")
notices = Queue("notices", store="redis", shards=NOTICE_SHARDS, router="modulus")


@receiver(post_save, sender=Order)
def join_checkout(instance, **_):
    jobs.push(state(instance.pk))
    dawdle(0.03, 0.2)  # So rows commit in another order than that of their ids.


@jobs.handler
def run_job(payload):
    work(longest=0.5)  # Any longer, and the workers would fall behind in a soak.
    record("delivery", sink="job", **payload)


@notices.handler
def run_notice(payload):
    work()
    record("delivery", sink="notice", **payload)


@outbox.subscriber("shop.order.*", shards=2)
def hear(event):
    work()
    record("delivery", sink="subscriber", **state(**event.data))


@outbox.subscriber("shop.order.*", atomic=True, shards=2)
def write_receipt(event):
    Receipt.objects.create(**state(**event.data))
    work()


@task_prerun.connect
def note_task(args, **_):
    record("delivery", sink="Celery worker", **state(*args))
