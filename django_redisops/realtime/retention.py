from collections.abc import Iterator

from django_redisops import outbox
from django_redisops.core import sql
from django_redisops.realtime.conf import options
from django_redisops.realtime.deferring import number_deferred
from django_redisops.realtime.history import EVENTS
from django_redisops.realtime.names import database


def prune_history(batch_size: int) -> Iterator[int]:
    """Delete events older than REALTIME_RETENTION, and yield the size of each batch. Counters stay."""
    for using in dict.fromkeys([database(None), *outbox.databases()]):
        number_deferred(using)
        ((now,),) = sql.fetch(using, f"SELECT {sql.now_us(using)}")
        cutoff, after = now - int(options.REALTIME_RETENTION * 1e6), 0
        # Ids rise with time, so the walk ends at the first batch that has nothing old.
        window = f"SELECT id, at_us FROM {EVENTS} WHERE id > %s ORDER BY id LIMIT {int(batch_size)}"
        survey = f"SELECT MAX(id) FROM ({window}) AS next_rows WHERE at_us <= %s"
        delete = f"DELETE FROM {EVENTS} WHERE id > %s AND id <= %s AND at_us <= %s"
        while (last := sql.fetch(using, survey, [after, cutoff])[0][0]) is not None:
            yield sql.execute(using, delete, [after, last, cutoff])
            after = last
