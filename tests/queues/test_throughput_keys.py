import time

from django_redisops.queues import Queue, throughput, unregister
from django_redisops.queues.store import HISTORY_MINUTES, Tally


def test_throughput_on_redis_takes_one_key_of_bounded_size(own_redis, raw_redis):
    queue, now = Queue("tallied", store="redis"), int(time.time() // 60)
    try:
        for minute in [*range(now - 2 * HISTORY_MINUTES, now + 1), now]:
            queue.store_for(None).record(Tally(minute, 3, 1, 500_000))
        figures = {int(each.start.timestamp() // 60): each for each in throughput(queue, minutes=5)}
    finally:
        unregister("tallied")
    assert (figures[now].done, figures[now].failed, figures[now].handling_seconds) == (6, 2, 1 / 8)
    assert figures[now - 1].done == 3
    (key,) = raw_redis.keys("*minute*")
    assert raw_redis.hlen(key) == 3 * (HISTORY_MINUTES + 1)
    assert raw_redis.ttl(key) > 0
