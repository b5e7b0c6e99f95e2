#!lua flags=allow-oom
-- Give back what a claim spent, if that still counts.
-- KEYS: the budget. ARGV: the claim, and when it was spent (ms). Result: none.
--#include ratelimit/lua/claim.lua
--#include ratelimit/lua/algorithms.lua
local count, period, cost, _, field = struct.unpack(CLAIM, ARGV[1])
local spent_at, letter = tonumber(ARGV[2]), string.byte(field)
local state = redis.call('HGET', KEYS[1], field)
if not state then return end

if letter == FIXED then
  local ends, used = struct.unpack('>dd', state)
  if spent_at < ends - period then return end
  state = struct.pack('>dd', ends, math.max(0, used - cost))
elseif letter == SLIDING then
  for position = 9, #state, 16 do
    local at, spent = struct.unpack('>dd', state, position)
    if slice_start(at, count, period) == slice_start(spent_at, count, period) then
      local used = struct.unpack('>d', state) - math.min(cost, spent)
      local entry = spent > cost and struct.pack('>dd', at, spent - cost) or ''
      state = struct.pack('>d', used) .. string.sub(state, 9, position - 1) .. entry .. string.sub(state, position + 16)
      break
    end
  end
else
  local at, missing = struct.unpack('>dd', state)
  state = struct.pack('>dd', at, math.max(0, missing - cost * period))
end
redis.call('HSET', KEYS[1], field, state)
