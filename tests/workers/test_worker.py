import io
import multiprocessing
import signal
import time

import pytest
from django.core.management import CommandError, call_command

from django_redisops.core import wakeup
from django_redisops.workers import Role, Worker, live_workers, pauses, roster, send_control
from tests.support.waiting import eventually, wait_for_recovery


def start(processes, *arguments, **settings):
    child = processes.manage("ticker", "--skip-checks", *arguments, **settings)
    eventually(lambda: child.pid in [worker.pid for worker in live_workers()], explain=lambda: child.output)
    return child


def control(*arguments):
    output = io.StringIO()
    call_command("redisops_control", *arguments, stdout=output, stderr=output)
    return output.getvalue()


def paused():
    return {worker.pid: worker.roles["ticker"]["paused"] for worker in live_workers()}


def test_control_reaches_all_workers_a_role_or_one_and_is_acknowledged(processes):
    first, second = start(processes), start(processes)
    ids = {worker.pid: worker.id for worker in live_workers()}
    assert control(" PING ").count("pong") == 2

    control("pause", "--worker", ids[first.pid])
    assert paused() == {first.pid: True, second.pid: False}
    eventually(lambda: "handed back" in first.output)
    assert "stored" in control("pause", "--role", "another")
    assert paused() == {first.pid: True, second.pid: False}
    control("pause", "--role", "Ticker")
    control("resume", "--worker", ids[first.pid])
    assert paused() == {first.pid: False, second.pid: True}
    control("resume")
    assert not any(paused().values())
    assert pauses() == []

    assert control("add", "3", "--worker", ids[second.pid]).endswith("ok 3\n")
    eventually(lambda: second.output.count("tick\n") == 3)
    with pytest.raises(CommandError, match="No worker carried that out"):
        control("add", "three")
    with pytest.raises(CommandError, match="No worker carried that out"):
        control("dance")
    assert "unknown control message 'dance'" in first.output

    control("exit", "--worker", ids[first.pid])
    first.finish()
    second.send_signal(signal.SIGTERM)
    assert "handed back" in second.finish()
    assert live_workers() == []


def test_a_late_worker_obeys_pause_and_throttle(processes):
    send_control("pause")
    send_control("throttle", "20/s")
    assert "Paused: ticker" in processes.manage("ticker", "--skip-checks", "--once", "--ticks", 5).finish()
    child = start(processes, "--ticks", 21)
    assert send_control("ping").replies[0].result["ticker"]["handled"] == 0
    started = time.monotonic()
    send_control("resume")
    eventually(lambda: child.output.count("tick\n") == 21)
    assert time.monotonic() - started >= 0.95


def test_a_worker_survives_redis_losing_everything_and_restores_its_pause(own_redis, raw_redis, processes):
    child = start(processes)
    send_control("pause")
    with own_redis.stopped(keep_data=False):
        pass
    wait_for_recovery()
    eventually(lambda: paused() == {child.pid: True})
    assert [pause.scope for pause in pauses()] == ["all"]
    for rubbish in [b"\xff", b"[]", b'{"command": [], "scope": "all", "target": "", "id": "a"}']:
        raw_redis.publish(roster.key("control"), rubbish)
    assert send_control("resume").replies[0].ok
    eventually(lambda: "idle" in child.output.rpartition("resumed")[2])

    looks = child.output.count("idle")
    wakeup.wake("ticker")
    eventually(lambda: child.output.count("idle") > looks)
    send_control("exit")
    assert child.finish().count("malformed control message") == 3


def test_without_redis_the_liveness_file_serves_probes(processes, tmp_path):
    probe = tmp_path / "alive"
    child = processes.manage("ticker", "--skip-checks", "--ticks", 2, "--liveness-file", probe, REDISOPS={})
    eventually(lambda: "idle" in child.output)
    touched = probe.stat().st_mtime
    eventually(lambda: probe.stat().st_mtime > touched)
    child.send_signal(signal.SIGINT)
    assert "after 2 messages" in child.finish()
    assert not probe.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ping"], "No worker is running"),
        (["throttle"], "messages per second"),
        (["throttle", "nan"], "messages per second"),
        (["pause", "outbox"], "takes no value"),
        (["pause", "--role", ""], "blank"),
        (["pause", "--worker", "nobody"], "No live worker"),
        (["pause", "--role", "a", "--worker", "b"], "not both"),
    ],
)
def test_bad_control_commands_are_refused(arguments, message):
    with pytest.raises(CommandError, match=message):
        control(*arguments)
    assert pauses() == []


class Scripted(Role):
    def __init__(self, role, work):
        self.role, self.work = role, work


def test_once_goes_round_until_no_role_has_work():
    source, middle, sink = [1, 2], [], []

    def mover(origin, target):
        return lambda limit: bool(origin) and not target.append(origin.pop(0))

    Worker([Scripted("b", mover(middle, sink)), Scripted("a", mover(source, middle))], once=True).run()
    assert sink == [1, 2]


def test_an_error_is_survived_but_fails_a_run_with_once(caplog):
    calls = []

    def work(limit):
        calls.append(limit)
        if len(calls) < 4:
            raise RuntimeError("broken")
        worker.stop()

    with pytest.raises(RuntimeError, match="broken"):
        Worker([Scripted("a", work)], once=True).run()
    worker = Worker([Scripted("a", work)])
    worker.run()
    assert len(calls) == 4
    assert caplog.text.count("will try again") == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_that_a_handler_forks_can_be_terminated():
    fork = multiprocessing.get_context("fork")
    running = fork.Event()
    child = fork.Process(target=lambda: running.set() or time.sleep(5))

    def work(limit):
        child.start()
        running.wait(20)
        child.terminate()
        child.join()

    Worker([Scripted("a", work)], once=True).run()
    assert child.exitcode == -signal.SIGTERM
