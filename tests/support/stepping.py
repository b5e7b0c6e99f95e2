"""Making something happen at an exact point inside an operation."""

from django_redisops.core import INTERRUPTIONS


def run_with_late_reply(operation, meanwhile):
    """Run an operation, and call `meanwhile()` after its first step but before it gets the reply.

    If that raises, the operation gets the error in place of the reply.
    """
    pending = [meanwhile]
    try:
        step = next(operation)
        while True:
            try:
                reply = step.perform(None)
                if pending:
                    pending.pop()()
            except INTERRUPTIONS as error:
                step = operation.throw(error)
            else:
                step = operation.send(reply)
    except StopIteration as finished:
        return finished.value
