#!lua flags=allow-oom
-- Ends a request that changed nothing.
-- KEYS: session, lock, waiters
-- ARGV: token, version read; if the read did not renew it for as long, the lifetime that reads renew (ms, or 0)
-- Returns 1 if the session is still as it was read, so that its cookie may be renewed; else 0.

-- The usual case. Nobody else changes a locked session, and ending it ends its lock.
if not ARGV[3] and redis.call('GET', KEYS[2]) == ARGV[1] and redis.call('EXISTS', KEYS[3]) == 0 then
  return redis.call('DEL', KEYS[2])
end

--#include locks/lua/line.lua
release(KEYS[2], KEYS[3], ARGV[1])
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[2] then return 0 end
if ARGV[3] then
  redis.call('HSET', KEYS[1], 'idle', ARGV[3])
  if ARGV[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
end
return 1
