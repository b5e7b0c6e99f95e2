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
        expired = f"expires_us <= {sql.now_us(using)}"
        oldest = f"SELECT id FROM {table} WHERE {expired} ORDER BY expires_us LIMIT {int(batch_size)}"
        # MySQL takes a LIMIT only in a derived table. The expiry is tested again, as a retry may clear it.
        delete = f"DELETE FROM {table} WHERE id IN (SELECT id FROM ({oldest}) AS oldest) AND {expired}"
        while count := sql.execute(using, delete):
            yield count
