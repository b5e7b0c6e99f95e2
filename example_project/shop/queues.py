"""The warehouse moves each new order along, a step every two seconds."""

from itertools import pairwise
from typing import Any

from django_redisops import outbox
from django_redisops.queues import Queue
from shop.models import Order

STEP_SECONDS = 2
NEXT_STATUS = dict(pairwise(Order.Status.values))

warehouse = Queue("warehouse")


@outbox.subscriber("shop.order.created", name="new-orders", atomic=True)
def take_order(event: outbox.Event) -> None:
    schedule_step(event.data["pk"], event.data["status"])


@warehouse.handler(atomic=True)
def advance(step: dict[str, Any]) -> None:
    status = NEXT_STATUS[step["from"]]
    # Nothing matches if staff have moved or deleted the order meanwhile.
    if Order.objects.filter(pk=step["order"], status=step["from"]).update(status=status):
        schedule_step(step["order"], status)


def schedule_step(order_id: int, status: str) -> None:
    if status in NEXT_STATUS:
        warehouse.push({"order": order_id, "from": status}, delay=STEP_SECONDS)
