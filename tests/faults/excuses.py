"""Redis's own loss of data excuses only this, and only for keys in the slots of the node that lost them:

- A wipe (a flush, or a restart without data) may undo any write that was sent before it ended.
- A failover may undo a write acknowledged after the replica was last seen to be up to date, and sent
  before the old master was seen to have stepped down.

It never excuses anything that lives in SQL, a missing stream entry, or a fence that fails to rise.
"""

from redis.crc import key_slot


def is_on(tag, slots):
    return tag is not None and slots[0] <= key_slot(tag.encode()) <= slots[1]


def may_be_lost(history, tag, sent, acknowledged, missed_at, causes=("wipe", "failover")):
    """Whether Redis itself may have undone a write by the time it was found missing."""
    return any(
        loss.cause in causes
        and is_on(tag, loss.slots)
        and sent <= loss.at
        and missed_at >= loss.started
        and (loss.cause == "wipe" or acknowledged >= loss.started)
        for loss in history["loss"]
    )
