#!lua
-- Add messages to a shard.
-- KEYS: data, ready, delayed
-- ARGV: for each message: slot, delay in microseconds, header without its place, payload
-- Result: for each, the number of the message that carries the payload, or nil for a duplicate
--#include core/clock.lua
--#include queues/lua/wake.lua
local data, numbers = KEYS[1], {}
local now, last, idle
for i = 1, #ARGV, 4 do
  local slot, id = ARGV[i], false
  local twin = slot ~= '-' and redis.call('HGET', data, slot)
  if not twin then
    now = now or now_us()
    last = math.max(now, (last or redis.call('HGET', data, 'last') or 0) + 1)
    id = string.format('%d', last)
    local delay, place = tonumber(ARGV[i + 1]), id
    if delay > 0 then
      place = string.format('%d', last + delay)
      redis.call('ZADD', KEYS[3], place, id)
      idle = idle or delay < 2000000  -- Workers learn of a later one from their polls.
    else
      idle = idle or redis.call('EXISTS', KEYS[2]) == 0
      redis.call('ZADD', KEYS[2], 0 - string.match(ARGV[i + 2], '^%S+'), id .. id)
    end
    local fields = {'last', id, 'h' .. id, place .. ' ' .. ARGV[i + 2], 'p' .. id, ARGV[i + 3]}
    if slot ~= '-' then fields[7], fields[8] = slot, id end
    redis.call('HSET', data, unpack(fields))
  elseif string.byte(slot) == 119 then  -- w|key: debounced
    id = twin
    redis.call('HSET', data, 'p' .. id, ARGV[i + 3])
  end
  numbers[#numbers + 1] = id
end
if idle then wake() end
return numbers
