#!lua
-- KEYS: lock, waiters, last fence
-- ARGV: token, lease (ms), wait (ms), how long to remember the fence (ms)
-- Returns the fence as a string, or while the lock is taken the milliseconds left of its lease.
--#include locks/lua/line.lua

local busy = acquire(KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3])
if busy then return busy end
local fence = string.format('%d', now_us())
local last = redis.call('SET', KEYS[3], fence, 'PX', ARGV[4], 'GET')
if last and tonumber(last) >= tonumber(fence) then
  fence = string.format('%d', last + 1)
  redis.call('SET', KEYS[3], fence, 'KEEPTTL')
end
return fence
