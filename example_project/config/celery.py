import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

# With OutboxAMQP, a task commits or rolls back with the transaction that sent it.
app = Celery("shop", amqp="django_redisops.contrib.celery:OutboxAMQP")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
