import io

import pytest
from django.core.management import call_command

from django_redisops import outbox
from django_redisops.core import progress
from django_redisops.ops.pruning import PRUNERS
from django_redisops.queues import DeadLetters
from tests.ops.support import bury, reject
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)
sql_only = pytest.mark.parametrize("store", ["sql"])


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def shows(self, words):
        """Long work, which ends once its progress has been seen."""
        eventually(lambda: f"\x1b[K{words} (" in self.getvalue(), explain=self.getvalue)
        return 0

    @property
    def last_line(self):
        return self.getvalue().rpartition("\x1b[K\r")[2]


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    return Terminal()


def test_prune(terminal, monkeypatch):
    def pruner(batch_size):
        yield 1200
        terminal.shows("Removed 1,200 rows")

    monkeypatch.setitem(PRUNERS, "slow", pruner)
    call_command("redisops_prune", "slow", stdout=terminal)
    assert terminal.last_line == "slow: removed 1,200 rows.\n"


@sql_only
def test_bulk_retry(terminal, monkeypatch, declare):
    bury(declare(handler=reject), "a", "b")
    monkeypatch.setattr(DeadLetters, "retry", lambda *args, **kwargs: terminal.shows("2 dead letters remain"))
    call_command("redisops_dead", "retry", "work", stdout=terminal)
    assert terminal.last_line == "Retried 0.\n"


def test_replay(terminal, monkeypatch):
    monkeypatch.setattr(
        outbox, "replay", lambda *args, **kwargs: terminal.shows("Marking the events to replay")
    )
    call_command("redisops_outbox", "--replay", "1h", stdout=terminal)
    assert "\x1b[K\rReplaying 0 events.\n" in terminal.getvalue()


@sql_only
def test_a_drain_shows_progress_only_on_a_terminal(terminal, declare):
    declare(handler=lambda payload: terminal.shows("Handled 0 messages")).push({})
    call_command("redisops_worker", "--once", stdout=terminal)
    assert "Handled 0 messages" in terminal.getvalue()
    assert terminal.last_line.startswith("Worker ")
    call_command("redisops_worker", "--once", stdout=(pipe := io.StringIO()))
    call_command("redisops_worker", "--once", stdout=(silent := Terminal()), verbosity=0)
    assert ("\x1b" in pipe.getvalue(), silent.getvalue()) == (False, "")
