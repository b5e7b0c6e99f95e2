"""The mix of clients, each of which is a thread."""

import itertools
import threading
import time

from tests.faults import terms
from tests.faults.client import Client
from tests.faults.shoppers import Shopper

LIMITED_PATHS = {"fixed": "/probe/fixed/", "sliding": "/recommend/", "bucket": "/probe/bucket/"}
SECONDS_PER_LIMIT = 3


def lock_name(seed):
    return f"stock-{seed}"


def spend(client):
    """A burst that overruns a limit even on a slow machine. The clock makes all clients pick the same one."""
    algorithm = list(terms.LIMITS)[int(time.time() / SECONDS_PER_LIMIT) % len(terms.LIMITS)]
    count, _ = terms.LIMITS[algorithm]
    replies = [client.request(algorithm, LIMITED_PATHS[algorithm], terms.LIMIT_TAG) for _ in range(count + 1)]
    return any(reply.status == 200 for reply in replies)


def notify(client):
    shard = client.random.randrange(terms.NOTICE_SHARDS)
    return client.request("notice", f"/probe/notice/{shard}/", terms.notice_tag(shard)).status == 200


def replace_cached(client):
    return client.request("cache", "/probe/cache/", terms.CACHE_TAG).status == 200


def generate(seed, ports, calm, recovered, deadline):
    """Set `recovered` when each client has had a success after `calm`. Open pages stay until the deadline."""

    def lock(client):
        name = lock_name(seed)
        return client.request("lock", f"/probe/lock/{name}/", name).status == 200

    def repeat(client, act, mean_wait):
        while time.monotonic() < deadline:
            time.sleep(client.random.uniform(0, 2 * mean_wait))
            was_calm = calm.is_set()
            if act(client) and was_calm:
                successes.append(client)
                return

    mix = [(Shopper(name, most, ports["uvicorn"]), 0.25) for name, most in terms.SHOPPERS.items()]
    mix += [(spend, 0.7), (lock, 0.1), (lock, 0.1), (notify, 0.3), (replace_cached, 0.3)]
    threads, successes = [], []
    for (server, port), (number, (act, mean_wait)) in itertools.product(ports.items(), enumerate(mix)):
        client = Client(seed, f"{server[0]}{number}", server, port)
        threads.append(threading.Thread(target=repeat, args=(client, act, mean_wait), daemon=True))
        threads[-1].start()
    for thread in threads:
        thread.join()
    if len(successes) == len(threads):
        recovered.set()
    time.sleep(max(0, deadline - time.monotonic()))
