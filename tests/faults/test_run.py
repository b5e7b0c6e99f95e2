import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.brings_redis
def test_a_short_run_under_faults_keeps_every_promise():
    command = [
        sys.executable,
        "-m",
        "tests.faults",
        "seeds",
        "--count=1",
        "--seconds=8",
        "--topology=standalone",
    ]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as runner:
        try:
            output, _ = runner.communicate()
        finally:
            runner.terminate()  # It then stops its own servers and processes.
    assert runner.returncode == 0, output
    assert "standalone-1: passed" in output
