from collections.abc import Iterator

from django.db import router

from django_redisops.core import sql
from django_redisops.queues.databases import writable_databases


def prune_task_results(batch_size: int) -> Iterator[int]:
    """Delete expired results, and yield the size of each batch. An unfinished task has no expiry."""
    from django_redisops.models import TaskRecord

    table = TaskRecord._meta.db_table
    for using in writable_databases():
        if not router.allow_migrate_model(using, TaskRecord):
            continue
        now = sql.now_us(using)
        oldest = f"SELECT id FROM {table} WHERE expires_us <= {now} ORDER BY expires_us LIMIT {batch_size:d}"
        if sql.vendor(using) == "postgresql":  # With stale statistics, it would run an IN for each row.
            chosen = f"= ANY(ARRAY({oldest}))"
        else:  # MySQL takes a LIMIT only in a derived table.
            chosen = f"IN (SELECT id FROM ({oldest}) AS oldest)"
        # The expiry is tested again, as a retry may clear it, and in a form that its index cannot serve.
        delete = f"DELETE FROM {table} WHERE id {chosen} AND expires_us - {now} <= 0"
        while count := sql.execute(using, delete):
            yield count
