#!lua flags=allow-oom
-- KEYS: lock, waiters
-- ARGV: token, new lease (ms, from now)
-- Returns 1 if the token holds the lock, else 0.
--#include locks/lua/line.lua

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
local left = redis.call('PTTL', KEYS[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
if tonumber(ARGV[2]) < left then tell_first(KEYS[1], KEYS[2], ARGV[2]) end
return 1
