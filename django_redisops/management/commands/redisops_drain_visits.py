from collections.abc import Iterable
from typing import Any

from django_redisops.visits.draining import drainers
from django_redisops.workers import Role, WorkerCommand


class Command(WorkerCommand):
    help = "Write due visits to the database, in bulk."

    def get_roles(self, **options: Any) -> Iterable[Role]:
        return drainers()
