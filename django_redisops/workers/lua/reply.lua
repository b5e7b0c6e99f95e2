#!lua flags=allow-oom
-- Acknowledge a control message.
-- KEYS: replies
-- ARGV: reply
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], 60)
