import base64

from django_redisops import sessions
from django_redisops.sessions.record import Record
from tests.sessions.actions import increment

saved = []


class SessionStore(sessions.SessionStore):
    def encode(self, session_dict):
        return base64.b64encode(super().encode(session_dict).encode()).decode()

    def decode(self, session_data):
        return super().decode(base64.b64decode(session_data).decode())

    def save(self, must_create=False):
        saved.append(self["n"])
        super().save(must_create)


class EagerMiddleware(sessions.SessionMiddleware):
    def process_request(self, request):
        super().process_request(request)
        request.session.get("n")


def test_a_stores_own_encoding_and_save_are_used(settings, client, raw_redis):
    settings.SESSION_ENGINE = __name__
    assert [client.get("/do", **{"test.do": increment}).json() for _ in range(2)] == [1, 2]
    assert saved == [1, 2]
    stored = raw_redis.hget(Record(client.session.session_key).keys[0], "data")
    assert SessionStore().decode(stored.decode()) == {"n": 2}


def test_a_middleware_that_reads_in_process_request_locks(browser, settings, configure):
    settings.MIDDLEWARE = [f"{__name__}.EagerMiddleware"]
    responses = [browser.start(increment) for _ in range(10)]
    assert sorted(response.result().json() for response in responses) == list(range(1, 11))
    configure(SESSION_LOCK_WAIT=0)
    browser.pause_after_reading()
    assert browser.request(increment).status_code == 503


def test_the_middleware_can_set_up_a_request_for_a_unit_test(browser, rf):
    request = rf.get("/")
    sessions.SessionMiddleware(lambda request: None)(request)
    other = rf.get("/", headers={"cookie": f"sessionid={browser.cookie}"})
    sessions.SessionMiddleware(lambda request: None).process_request(other)
    assert (dict(request.session), other.session["n"], browser.is_locked) == ({}, 0, False)
