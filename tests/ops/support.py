import contextlib
import threading

from django.db import connections

from django_redisops.queues import Reject, consumers
from django_redisops.workers import Worker, live_workers
from tests.support.waiting import eventually

HOME = "/admin/django_redisops/dashboard/"


def reject(payload):
    raise Reject(payload["error"])


def bury(queue, *errors):
    """Make a dead letter of each error, in a queue whose handler is `reject`."""
    queue.push_many({"error": error} for error in errors)
    Worker(consumers([queue]), once=True).run()


@contextlib.contextmanager
def working(roles):
    worker = Worker(roles)

    def main():
        try:
            worker.run()
        finally:
            connections.close_all()

    thread = threading.Thread(target=main)
    thread.start()
    try:
        eventually(lambda: worker.id in [each.id for each in live_workers()])
        yield worker
    finally:
        worker.stop()
        thread.join()
