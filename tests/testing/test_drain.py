import pytest

from django_redisops import outbox, realtime, testing
from django_redisops.queues import Queue, unregister

pytestmark = pytest.mark.django_db  # Inside a transaction, and on one database, like a plain TestCase.


@pytest.fixture(params=["sql", "redis"])
def queue(request):
    yield Queue("drained", store=request.param)
    unregister("drained")


def test_work_that_makes_more_work_is_all_done(queue, raw_redis):
    @queue.handler
    def announce(number):
        outbox.publish("drained.number", number)
        realtime.publish("numbers", number, deferred=True)

    queue.push_many([1, 2])
    before = realtime.cursor("numbers")
    testing.drain()
    assert raw_redis.xlen(outbox.stream_key("drained.number")) == 2
    assert realtime.cursor("numbers") != before
    assert testing.drain() == 0


def test_a_handlers_error_is_raised(queue):
    queue.handler(lambda number: 1 / number)
    queue.push(0)
    with pytest.raises(ZeroDivisionError):
        testing.drain()


def test_a_job_that_schedules_itself_runs_once(queue):
    queue.handler(lambda number: queue.push(number + 1, delay=60) and outbox.publish("drained.again", number))
    queue.push(0, delay=60)
    testing.drain(ignore_delays=True)
    assert list(queue.pending()) == [1]
