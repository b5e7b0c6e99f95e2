#!lua flags=allow-oom
-- Ends a session, whoever holds its lock. A tombstone stays.
-- KEYS: session, lock, waiters
-- Returns 1 if there was a session, 'moved' if there was a tombstone, else 0.
--#include locks/lua/line.lua

if redis.call('HEXISTS', KEYS[1], 'moved') == 1 then return 'moved' end
dissolve(KEYS[2], KEYS[3])
return redis.call('DEL', KEYS[1])
