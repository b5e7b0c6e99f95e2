#!lua
-- push.lua for one debounced message with no priority and nothing extra, as every request sends.
-- KEYS: data, ready, delayed
-- ARGV: delay in microseconds, slot, payload
-- Result: nothing
local twin = redis.call('HGET', KEYS[1], ARGV[2])
if twin then
  redis.call('HSET', KEYS[1], 'p' .. twin, ARGV[3])
  return
end
--#include queues/lua/add.lua
add(ARGV[2], tonumber(ARGV[1]), '0 0 ' .. ARGV[2] .. ' 0 0 ', ARGV[3])
if idle then wake() end
