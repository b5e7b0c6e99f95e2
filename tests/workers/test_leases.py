import pytest

from django_redisops.core.sql_leases import PartitionLeases
from django_redisops.models import Lease, LeaseMember

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.mark.parametrize("using", ["default", "other"])
def test_partitions_are_shared_and_a_dead_holders_are_taken_with_a_higher_fence(using):
    holders = [PartitionLeases("relay", 8, using=using) for _ in range(3)]
    first = dict(holders[0].refresh())
    assert sorted(first) == list(range(8))
    for _ in range(3):
        for holder in holders:
            holder.refresh(force=True)
            held = [part for each in holders for part in each.fences]
            assert len(held) == len(set(held))
    assert sorted(len(holder.fences) for holder in holders) == [2, 3, 3]

    dead, leaving, last = holders
    for model in (Lease, LeaseMember):
        model.objects.using(using).filter(owner=dead.owner).update(expires_us=1)
    leaving.release()
    fences = last.refresh(force=True)
    assert all(fences[part] > first[part] for part in range(8))
    with dead.holding() as held:
        assert held == {}
    with last.holding() as held:
        assert held == fences
