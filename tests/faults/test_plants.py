"""The plants patch private names and Lua text, so a refactoring can leave one with nothing to patch."""

import pytest

from tests.faults import checker, plants


@pytest.mark.parametrize("promise", plants.PLANTS)
def test_the_plant_still_applies(promise, monkeypatch):
    plants.PLANTS[promise].apply(monkeypatch)  # It raises if a name, signature or text is gone.


def test_every_promise_has_a_plant():
    assert set(plants.PLANTS) == {check.__name__.replace("_", "-") for check in checker.CHECKS}


def test_a_patch_that_does_not_fit_is_refused(monkeypatch):
    with pytest.raises(AssertionError, match="no longer says"):
        plants.rewrite(monkeypatch, "locks.line.RELEASE", "no such text", "")
    with pytest.raises(AttributeError, match="no_such_name"):
        plants.wrap(monkeypatch, "locks.line.no_such_name", plants.nothing)
    with pytest.raises(TypeError, match="too many"):
        plants.wrap(monkeypatch, "sessions.keys.id_of", lambda original: None)
