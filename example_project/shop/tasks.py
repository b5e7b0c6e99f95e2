from celery import shared_task
from django.template.loader import render_to_string

from shop.models import Order


@shared_task(autoretry_for=[Exception], retry_backoff=True, max_retries=10)
def send_confirmation(order_id: int) -> None:
    unmailed = Order.objects.filter(pk=order_id, mailed=False)  # A task can be delivered twice.
    if order := unmailed.first():
        text = render_to_string("shop/confirmation.txt", {"order": order})
        order.customer.email_user(f"Thank you for order {order.pk}", text)
        unmailed.update(mailed=True)
