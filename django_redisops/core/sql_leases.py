"""A fixed set of partitions, leased in SQL and shared evenly between the processes that ask for them."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator

from django_redisops.core import sql

LEASES = "redisops_lease"
MEMBERS = "redisops_lease_member"
REFRESH_SECONDS = 1.0


def create_partitions(using: str, name: str, count: int) -> None:
    present = {row[0] for row in sql.fetch(using, f"SELECT part FROM {LEASES} WHERE name = %s", [name])}
    missing = [(name, part) for part in range(count) if part not in present]
    into = f"{LEASES} (name, part, owner, expires_us, fence)"
    sql.insert_rows(using, into, "(%s, %s, '', 0, 0)", missing, sql.skip_duplicates(using))


@contextlib.contextmanager
def lock_partition(using: str, name: str, part: int, stall_seconds: float) -> Iterator[bool]:
    """A transaction, and whether it has the partition to itself. It never waits for another that has."""
    row = f"SELECT 1 FROM {LEASES} WHERE name = %s AND part = {part}"
    if not sql.fetch(using, row, [name]):
        create_partitions(using, name, part + 1)
    with sql.write_transaction(using, stall_seconds=stall_seconds):
        yield bool(sql.fetch(using, f"{row} {sql.for_update(using, skip_locked=True)}", [name]))


def stay_member(using: str, name: str, owner: str, seconds: float) -> None:
    """Tell other processes that `owner` lives, and may be taken to for so long."""
    now = sql.now_us(using)
    expiry = f"{now} + {int(seconds * 1e6)}"
    if not sql.execute(using, f"UPDATE {MEMBERS} SET expires_us = {expiry} WHERE owner = %s", [owner]):
        sql.execute(using, f"DELETE FROM {MEMBERS} WHERE expires_us < {now}")
        sql.insert_rows(using, f"{MEMBERS} (name, owner, expires_us)", f"(%s, %s, {expiry})", [(name, owner)])


def living_members(using: str, name: str) -> dict[str, int]:
    """By owner, when its time is up."""
    query = f"SELECT owner, expires_us FROM {MEMBERS} WHERE name = %s AND expires_us > {sql.now_us(using)}"
    return dict(sql.fetch(using, query, [name]))


class PartitionLeases:
    """Call `refresh()` before each batch, from one thread, and `release()` on pausing or stopping.

    A partition's fence is higher for each new holder, and never below the database's clock in microseconds.
    """

    def __init__(self, name: str, count: int, *, using: str, seconds: float = 10) -> None:
        self.name = name
        self.count = count
        self.using = using
        self.seconds = seconds
        self.owner = secrets.token_hex(8)
        self.fences: dict[int, int] = {}
        self.valid_until = 0.0  # On time.monotonic(). The leases end no earlier.
        self._refresh_at = 0.0
        self._joined = False

    def refresh(self, *, force: bool = False) -> dict[int, int]:
        """Renew, give up or take partitions, at most once a second. Returns the fence of each one held."""
        started = time.monotonic()
        if started < self._refresh_at and not force:
            return self.fences
        self.fences = {}
        now = sql.now_us(self.using)
        expiry = f"{now} + {int(self.seconds * 1e6)}"
        share = self._announce()
        mine, params = f"name = %s AND owner = %s AND expires_us > {now}", [self.name, self.owner]
        sql.execute(self.using, f"UPDATE {LEASES} SET expires_us = {expiry} WHERE {mine}", params)
        held = sql.fetch(self.using, f"SELECT part, fence FROM {LEASES} WHERE {mine} ORDER BY part", params)
        if len(held) > share:
            self._give_up(part for part, _ in held[share:])
        elif len(held) < share:
            create_partitions(self.using, self.name, self.count)
            fence = f"CASE WHEN fence < {now} THEN {now} ELSE fence + 1 END"
            held += sql.claim_rows(
                self.using,
                LEASES,
                where=f"name = %s AND part < {self.count} AND expires_us <= {now}",
                params=[self.name],
                order="part",
                limit=share - len(held),
                assign=f"owner = '{self.owner}', expires_us = {expiry}, fence = {fence}",
                columns="part, fence",
            )
        self.fences = dict(held[:share])
        self.valid_until = started + self.seconds
        self._refresh_at = started + min(REFRESH_SECONDS, self.seconds / 3)
        return self.fences

    @contextlib.contextmanager
    def holding(self) -> Iterator[dict[int, int]]:
        """A transaction, and the partitions that are still ours. Nobody can take them before it ends."""
        with sql.write_transaction(self.using, stall_seconds=self.seconds):
            mine = f"name = %s AND owner = %s AND expires_us > {sql.now_us(self.using)}"
            query = f"SELECT part, fence FROM {LEASES} WHERE {mine} {sql.for_update(self.using)}"
            yield dict(sql.fetch(self.using, query, [self.name, self.owner]))

    def release(self) -> None:
        self.fences, self._refresh_at = {}, 0.0
        if self._joined:
            self._give_up(range(self.count))
            sql.execute(self.using, f"DELETE FROM {MEMBERS} WHERE owner = %s", [self.owner])
            self._joined = False

    def _announce(self) -> int:
        """Tell the others that this process lives, and return how many partitions are its share."""
        stay_member(self.using, self.name, self.owner, self.seconds)
        self._joined = True
        members = sorted({self.owner, *living_members(self.using, self.name)})
        each, extra = divmod(self.count, len(members))
        return each + (members.index(self.owner) < extra)

    def _give_up(self, partitions: Iterable[int]) -> None:
        which = f"name = %s AND owner = %s AND {sql.among(self.using, 'part', partitions)}"
        free = f"UPDATE {LEASES} SET owner = '', expires_us = 0 WHERE {which}"
        sql.execute(self.using, free, [self.name, self.owner])
