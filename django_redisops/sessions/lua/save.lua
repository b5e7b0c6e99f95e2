#!lua
-- KEYS: session, lock, waiters
-- ARGV: token, version read ('' to create), new version, data, user id, lifetime (ms),
--       lifetime that each read renews (ms, or 0), whether to release the lock (1 or 0)
-- Returns 1, or 0 if the session is not as it was read, or has another holder.
--#include locks/lua/line.lua
--#include sessions/lua/unchanged.lua

local saved
if ARGV[2] == '' then
  saved = redis.call('EXISTS', KEYS[1]) == 0
else
  saved = is_unchanged(KEYS[1], KEYS[2], ARGV[1], ARGV[2])
end
if saved then
  redis.call('HSET', KEYS[1], 'version', ARGV[3], 'data', ARGV[4], 'user', ARGV[5], 'idle', ARGV[7])
  redis.call('PEXPIRE', KEYS[1], ARGV[6])
else
  saved = redis.call('HGET', KEYS[1], 'version') == ARGV[3]  -- This very call, repeated.
end
if ARGV[8] == '1' then release(KEYS[2], KEYS[3], ARGV[1]) end
return saved and 1 or 0
