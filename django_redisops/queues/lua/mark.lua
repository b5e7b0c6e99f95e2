#!lua flags=allow-oom
-- Leave a short-lived mark. A script, so that it works on a full server, whose queues may need moving most.
-- KEYS: the mark
-- Result: nothing
redis.call('SET', KEYS[1], 1, 'EX', 60)
