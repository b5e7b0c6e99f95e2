"""Subscribers for child processes. They are not in the test app, where every other test would meet them."""

from django_redisops import outbox
from tests.outbox.celery_app import app, leave


@outbox.subscriber("steady", "outboxapp.order.*", atomic=True, lease=2)
def keep(event):
    leave("subscriber", [event.key, event.data])


@outbox.subscriber("mail.*")
@app.task(name="mail", ignore_result=True)
def mail(event):
    leave("mail", [event.topic, event.data, event.at.year > 2000])
