-- Adding a message that has no twin. Call `wake()` afterwards if `idle` is set.
-- KEYS: data, ready, delayed
--#include core/clock.lua
--#include queues/lua/wake.lua
local last, idle

-- The header comes without its place. Returns the message's number.
local function add(slot, delay, header, payload)
  last = last and last + 1 or math.max(now_us(), (redis.call('HGET', KEYS[1], 'last') or 0) + 1)
  local id = string.format('%d', last)
  local place = id
  if delay > 0 then
    place = string.format('%d', last + delay)
    redis.call('ZADD', KEYS[3], place, id)
    idle = idle or delay < 2000000  -- Workers learn of a later one from their polls.
  else
    idle = idle or redis.call('EXISTS', KEYS[2]) == 0
    redis.call('ZADD', KEYS[2], 0 - string.match(header, '^%S+'), id .. id)
  end
  header = place .. ' ' .. header
  if slot == '-' then
    redis.call('HSET', KEYS[1], 'last', id, 'h' .. id, header, 'p' .. id, payload)
  else
    redis.call('HSET', KEYS[1], 'last', id, 'h' .. id, header, 'p' .. id, payload, slot, id)
  end
  return id
end
