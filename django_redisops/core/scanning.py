"""Deleting by pattern without KEYS or FLUSHDB."""

from django_redisops.core.commands import Command
from django_redisops.core.operations import Op, Pipeline, raise_first_error


def delete_matching(pattern: str) -> Op[int]:
    deleted, cursor = 0, b"0"
    while True:
        cursor, keys = yield Command("SCAN", cursor, "MATCH", pattern, "COUNT", 1000, repeatable=True)
        # One command a key, since the keys are in different Cluster slots.
        replies = yield Pipeline([Command("UNLINK", key, repeatable=True) for key in keys])
        deleted += sum(raise_first_error(replies))
        if cursor == b"0":
            return deleted
