import time


def read(request):
    return request.session.get("n")


def increment(request):
    before = request.session.get("n", 0)
    time.sleep(0.002)
    request.session["n"] = before + 1
    return before + 1


def put(**values):
    return lambda request: request.session.update(values)
