"""What the site, its clients and the checker agree on. Durations are seconds."""

LIMIT, PERIOD = 3, 2
ALGORITHMS = ("fixed", "sliding", "bucket")
LOCK_LEASE = SESSION_LEASE = 0.6
WORKER_LEASE = 2
ACCOUNTS = range(1, 5)
NOTICE_SHARDS = 3

# Where each committed order must arrive. Two clients listen to the channels.
ORDERED_SINKS = ("stream", "subscriber", "ordered job", "receipt")
SQL_SINKS = (*ORDERED_SINKS, "job")
LISTENERS = ("steady listener", "restless listener")

# Hash tags, which tell on which node of a Cluster a loss matters.
LIMIT_TAG = "named"
STREAM_TAG = "site.account"


def notice_tag(shard):
    return f"queue:notices|{shard}"
