from collections.abc import Iterator
from datetime import timedelta

from django.db import connections
from django.utils import timezone

from django_redisops.core import sql
from django_redisops.outbox.aliases import databases
from django_redisops.outbox.conf import options
from django_redisops.outbox.writing import TABLE


def prune_delivered(batch_size: int) -> Iterator[int]:
    """Delete rows delivered more than OUTBOX_RETENTION ago, and yield the size of each batch.

    It walks the primary key, since an index over delivered rows would slow every delivery.
    """
    limit = timezone.now() - timedelta(seconds=options.OUTBOX_RETENTION)
    window = f"SELECT id, at FROM {TABLE} WHERE id > %s ORDER BY id LIMIT {int(batch_size)}"
    survey = f"SELECT MAX(id), COUNT(CASE WHEN at <= %s THEN 1 END) FROM ({window}) AS next_rows"
    delete = f"DELETE FROM {TABLE} WHERE id > %s AND id <= %s AND lane IS NULL AND delivered_at <= %s"
    for using in databases():
        cutoff, after = connections[using].ops.adapt_datetimefield_value(limit), 0
        while True:
            ((last, old_rows),) = sql.fetch(using, survey, [cutoff, after])
            if not old_rows:
                break  # Ids rise with time, so the rest are younger still.
            yield sql.execute(using, delete, [after, last, cutoff])
            after = last
