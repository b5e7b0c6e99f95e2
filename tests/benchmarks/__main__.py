"""Run each file of benchmarks in a process of its own, so that none inherits another's heap or servers.

Arguments are files to run, such as `cache locks`, then options for pytest, such as `--publish` or `-k sql`.
"""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmarks.page import SECTIONS


def main(arguments):
    names = list(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments))
    if unknown := [name for name in names if name not in SECTIONS]:
        return f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(SECTIONS)}."
    outcomes = {}
    for name in names or SECTIONS:
        file = Path(__file__).with_name(f"bench_{name}.py")
        outcomes[name] = subprocess.call(
            [sys.executable, "-m", "pytest", "-q", file, *arguments[len(names) :]]
        )
    ran = {name: code for name, code in outcomes.items() if code != pytest.ExitCode.NO_TESTS_COLLECTED}
    if failed := [name for name, code in ran.items() if code]:
        return f"Failed: {', '.join(failed)}."
    return 0 if ran else "No benchmark ran."


sys.exit(main(sys.argv[1:]))
