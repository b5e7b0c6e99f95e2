"""Children are forked from a process that has Django loaded and no threads, so a restart costs little."""

import contextlib
import multiprocessing
import signal
import sys

FORK = multiprocessing.get_context("fork")


def exit_on_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


@contextlib.contextmanager
def child(function, *arguments):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.join()
