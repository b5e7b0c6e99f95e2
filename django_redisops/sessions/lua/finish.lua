#!lua flags=allow-oom
-- Ends a request that changed nothing.
-- KEYS: session, lock, waiters
-- ARGV: token, version read
-- Returns 1 if the session is still as it was read, so that its cookie may be renewed; else 0.
--#include locks/lua/line.lua

release(KEYS[2], KEYS[3], ARGV[1])
local session = redis.call('HMGET', KEYS[1], 'version', 'idle')
if session[1] ~= ARGV[2] then return 0 end
if session[2] ~= '0' then redis.call('PEXPIRE', KEYS[1], session[2]) end
return 1
