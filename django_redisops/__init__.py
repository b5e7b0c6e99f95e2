"""Rate limits, sessions, locks, cache, queues and an outbox for Django, on Redis."""
