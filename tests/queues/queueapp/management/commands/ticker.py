"""A user's own daemon. It has work for as long as `--ticks` allows."""

from django.db import connection

from django_redisops.workers import WorkerCommand


class Command(WorkerCommand):
    poll_interval = 60
    wake_topics = ["ticker"]
    left = 0

    def add_arguments(self, parser):
        parser.add_argument("--ticks", type=int, default=0)
        parser.add_argument("--query", action="store_true")

    def start(self):
        self.left = self.options["ticks"]

    def work(self, limit):
        if self.options["query"]:
            connection.cursor().execute("SELECT 1")
        done = min(limit, self.left)
        self.left -= done
        print("tick\n" * done or "idle\n", end="")
        return done

    def hand_back(self):
        print("handed back")

    def on_add(self, data):
        self.left += int(data)
        return self.left
