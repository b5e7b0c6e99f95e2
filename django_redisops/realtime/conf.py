from django_redisops.conf import Option, Options, seconds, seconds_or_zero

MAX_TOKEN_SECONDS = 86400


def token_lifetime(value: object, name: str = "the value") -> float:
    if (lifetime := seconds(value, name)) > MAX_TOKEN_SECONDS:
        raise ValueError(f"{name} must be at most a day, since a token cannot be revoked; got {value!r}.")
    return lifetime


class RealtimeOptions(Options):
    REALTIME_TOKEN_LIFETIME = Option(token_lifetime, 300)
    REALTIME_RETENTION = Option(seconds_or_zero, 86400)
    REALTIME_POLL = Option(seconds, 2)
    REALTIME_KEEPALIVE = Option(seconds, 15)


options = RealtimeOptions()
