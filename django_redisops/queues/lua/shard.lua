-- What the scripts of a shard share. docs/queues.md describes the keys and the header.
-- KEYS: data, ready, delayed, retrying, running, parked
--#include core/clock.lua
--#include queues/lua/wake.lua
local data, ready, delayed, retrying, running, parked = unpack(KEYS)

-- place, priority, rescues, slot, and the rest, which only Python reads
local function header(id)
  return string.match(redis.call('HGET', data, 'h' .. id) or '', '^(%d+) (%S+) (%d+) (%S+) (.*)$')
end

local function make_ready(id)
  local place, priority = header(id)
  redis.call('ZADD', ready, 0 - (priority or 0), (place or id) .. id)
end

local function run_slot(slot)
  return string.byte(slot) == 119 and 'r' .. string.sub(slot, 2) or slot  -- w|key runs as r|key
end

-- Free the key that a message holds, and let a follow-up that waited for it go.
local function free_key(id, slot)
  if slot == '-' then return end
  local held = run_slot(slot)
  local holders = redis.call('HMGET', data, held, slot)
  if holders[1] == id then
    redis.call('HDEL', data, held)
    if holders[2] and redis.call('ZREM', parked, holders[2]) == 1 then make_ready(holders[2]) end
  elseif holders[2] == id then
    redis.call('HDEL', data, slot)
  end
end
