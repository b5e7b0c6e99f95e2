#!lua flags=allow-oom
-- Ends a request that changed nothing.
-- KEYS: session, lock, waiters
-- ARGV: token, version read, lifetime that each read renews (ms, or 0)
-- Returns 1 if the session is still as it was read, so that its cookie may be renewed; else 0.
--#include locks/lua/line.lua

release(KEYS[2], KEYS[3], ARGV[1])
local session = redis.call('HMGET', KEYS[1], 'version', 'idle')
if session[1] ~= ARGV[2] then return 0 end
if session[2] ~= ARGV[3] then redis.call('HSET', KEYS[1], 'idle', ARGV[3]) end
if ARGV[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1
