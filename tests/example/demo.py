"""The real `example_project/demo.py`, with its state in a folder of the test's."""

import os
import re
import shlex
import subprocess
import sys

from tests.support.processes import ROOT
from tests.support.waiting import eventually


class Demo:
    """A context manager, which gives the demo once it has printed its address."""

    def __init__(self, var, port=0, **environment):
        self.var = var
        self.command = [sys.executable, ROOT / "example_project/demo.py", "--var", var, "--port", str(port)]
        self.environment = os.environ | {"PYTHONPATH": str(ROOT), **environment}
        self.log = var.with_suffix(".log")

    def __enter__(self):
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            eventually(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None, 150)
            printed = self.log.read_text()
            assert self.process.poll() is None, printed
            self.url = re.search(r"Shop +(\S+)/", printed)[1]
            self.username, self.password = re.search(r"Login +(\S+) / (\S+)", printed).groups()
            self.supervisorctl = shlex.split(re.search(r"Processes +(.+) status", printed)[1])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.process.terminate()
        self.process.wait(90)

    def control(self, *words):
        return subprocess.run([*self.supervisorctl, *words], capture_output=True, text=True).stdout

    def pids(self):
        """Of the programs that supervisord counts as running, by name."""
        running = re.findall(r"(\S+) +RUNNING +pid (\d+)", self.control("status"))
        return {name: int(pid) for name, pid in running}

    def descendants(self):
        family = {self.process.pid}
        parents = parents_by_pid()
        while children := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= children
        return family - {self.process.pid}


def parents_by_pid():
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    return dict(map(int, row.split()) for row in table.splitlines())
