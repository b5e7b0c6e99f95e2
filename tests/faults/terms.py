"""What the site, its clients and the checker agree on. Durations are seconds."""

# By algorithm, a count and a period. The sliding limit is the shop's own, on /recommend/.
LIMITS = {"fixed": (3, 2), "sliding": (5, 5), "bucket": (3, 2)}
LOCK_LEASE = SESSION_LEASE = VISITS_LEASE = 0.6
WORKER_LEASE = 2
NOTICE_SHARDS = 3
# The most plants that each puts in a cart. Small carts make many orders, and a large one many races.
SHOPPERS = {"shopper-1": 1, "shopper-2": 1, "shopper-3": 1, "shopper-4": 3, "shopper-5": 40}
PASSWORD = "for-tests-only"
GONE = -1  # The size of a cart whose session no longer exists.

# Hash tags, which tell on which node of a Cluster a loss matters.
LIMIT_TAG = "named"  # That of every limit which a decorator sets.
STREAM_TAG = "shop.order"
CACHE_TAG = "cache"


def notice_tag(shard):
    return f"queue:notices|{shard}"


def state(pk, status="placed", mailed=False, **_):
    """An order never returns to a state, so the state names the change that led to it."""
    return {"order": pk, "op": f"{pk} {status}{' and mailed' if mailed else ''}"}
