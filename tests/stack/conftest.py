from tests.support.stack import whole_stack  # noqa: F401
