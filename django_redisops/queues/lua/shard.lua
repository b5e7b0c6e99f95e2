-- What the scripts of a shard share. docs/queues.md describes the keys and the header.
-- KEYS: data, ready, delayed, retrying, running, parked
--#include core/clock.lua
--#include queues/lua/wake.lua
local data, ready, delayed, retrying, running, parked = unpack(KEYS)

-- A call costs more than the work for one message, so messages share one. `unpack` holds 7,999 values.
local function call_for_all(command, key, values)
  return values[1] and redis.call(command, key, unpack(values)) or {}
end

local function read_headers(ids)
  local fields = {}
  for i = 1, #ids do fields[i] = 'h' .. ids[i] end
  return call_for_all('HMGET', data, fields)
end

-- place, priority, rescues, slot, and the rest, which only Python reads
local function header(id)
  return string.match(redis.call('HGET', data, 'h' .. id) or '', '^(%d+) (%S+) (%d+) (%S+) (.*)$')
end

local function make_ready(ids)
  local headers, tickets = read_headers(ids), {}
  for i = 1, #ids do
    local place, priority = string.match(headers[i] or '', '^(%d+) (%-?%d+) ')
    tickets[2 * i - 1] = priority == '0' and priority or 0 - (priority or 0)  -- A number costs more to pass.
    tickets[2 * i] = (place or ids[i]) .. ids[i]
  end
  call_for_all('ZADD', ready, tickets)
end

local function run_slot(slot)
  return string.byte(slot) == 119 and 'r' .. string.sub(slot, 2) or slot  -- w|key runs as r|key
end

-- Free those of the run slots that these messages hold, and let the follow-ups that waited for them go.
local function free_keys(ids, slots)
  local holders, freed, n = call_for_all('HMGET', data, slots), {}, 0
  for i = 1, #ids do
    if holders[i] == ids[i] then
      n = n + 1
      freed[n] = slots[i]
    end
  end
  call_for_all('HDEL', data, freed)
  if n == 0 or redis.call('EXISTS', parked) == 0 then return end
  for _, slot in ipairs(freed) do
    local next_up = string.byte(slot) == 114 and redis.call('HGET', data, 'w' .. string.sub(slot, 2))
    if next_up and redis.call('ZREM', parked, next_up) == 1 then make_ready({next_up}) end
  end
end
