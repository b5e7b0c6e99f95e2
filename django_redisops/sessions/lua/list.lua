#!lua
-- Lists a session under its user until a given time, and forgets those whose time has passed.
-- KEYS: the user's sessions
-- ARGV: session id, for how long (ms)
--#include core/clock.lua

local now = math.floor(now_us() / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZADD', KEYS[1], 'GT', now + ARGV[2], ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1
