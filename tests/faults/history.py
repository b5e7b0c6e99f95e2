"""What happened in a run: one file of JSON lines, which every process appends to."""

import json
import logging
import os
import time
from collections import defaultdict
from types import SimpleNamespace

_descriptor = None


def begin(path):
    """Processes forked after this share the file."""
    global _descriptor
    _descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def record(kind, **fields):
    # One unbuffered write, so that SIGKILL neither loses nor tears a line.
    os.write(_descriptor, json.dumps({"kind": kind, "at": time.time(), **fields}).encode() + b"\n")


def read_records(path):
    with open(path) as lines:
        return [json.loads(line) for line in lines if line.endswith("\n")]  # One may be half written.


class History:
    """Records by kind, each in the order written: `history["request"]`."""

    def __init__(self, records):
        self._by_kind = defaultdict(list)
        for fields in records:
            self._by_kind[fields["kind"]].append(SimpleNamespace(**fields))

    @classmethod
    def read(cls, path):
        return cls(read_records(path))

    def __getitem__(self, kind):
        return self._by_kind[kind]

    def acknowledged(self, *actions):
        return [each for each in self["request"] if each.action in actions and each.status == 200]


def grouped(records, *names):
    groups = defaultdict(list)
    for each in records:
        groups[tuple(getattr(each, name) for name in names)].append(each)
    return groups


class ErrorRecorder(logging.Handler):
    def emit(self, entry):
        if entry.exc_info and (error := entry.exc_info[1]) is not None:
            record("error", types=[kind.__name__ for kind in type(error).__mro__], text=str(error)[:300])
