#!lua flags=allow-oom
-- Extend the leases that a claim still holds.
-- KEYS: running
-- ARGV: token, lease in microseconds, then the messages' numbers
--#include core/clock.lua
local expiry = string.format('%d', now_us() + ARGV[2])
for i = 3, #ARGV do
  redis.call('ZADD', KEYS[1], 'XX', expiry, ARGV[i] .. ARGV[1])
end
