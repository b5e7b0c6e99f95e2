#!lua
-- KEYS: lock, waiters, last fence
-- ARGV: token, lease (ms), wait (ms)
-- Returns the fence as a string, or while the lock is taken the milliseconds left of its lease.
--#include locks/lua/line.lua

-- The last fence outlives the lease by this much, in case the clock is set back.
local FENCE_MEMORY_MS = 60000

local busy = acquire(KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3])
if busy then return busy end
local fence = string.format('%d', math.max((redis.call('GET', KEYS[3]) or 0) + 1, now_us()))
redis.call('SET', KEYS[3], fence, 'PX', ARGV[2] + FENCE_MEMORY_MS)
return fence
