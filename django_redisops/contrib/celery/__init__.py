"""`Celery(amqp="django_redisops.contrib.celery:OutboxAMQP")` sends tasks through the outbox."""

from django_redisops.contrib.celery.amqp import OutboxAMQP

__all__ = ["OutboxAMQP"]
