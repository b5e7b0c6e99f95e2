#!lua
-- One debounced message, as every request sends. Unlike in push.lua, the payload that sorts last is kept.
-- KEYS: data, ready, delayed
-- ARGV: slot, delay in microseconds, payload, and a header if the message has anything extra
-- Result: nothing
local twin = redis.call('HGET', KEYS[1], ARGV[1])
if twin then
  local field = 'p' .. twin
  if ARGV[3] > (redis.call('HGET', KEYS[1], field) or '') then redis.call('HSET', KEYS[1], field, ARGV[3]) end
  return
end
--#include queues/lua/add.lua
add(ARGV[1], tonumber(ARGV[2]), ARGV[4] or '0 0 ' .. ARGV[1] .. ' 0 0 ', ARGV[3])
if idle then wake() end
