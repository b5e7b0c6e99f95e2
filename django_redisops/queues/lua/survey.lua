#!lua flags=allow-oom
-- Make ready what is due, and what an ended lease held.
-- KEYS: see shard.lua
-- ARGV: at most how many from each set, 1 if the queue is ordered, 1 to ignore delays
-- Result: 1 if more is due, 1 if there is something to claim, microseconds until the next is due (or nil)
--#include queues/lua/shard.lua
local now, more, soonest = now_us(), 0, false
for _, set in ipairs({delayed, retrying, running}) do
  local due = (ARGV[3] == '1' and set ~= running) and '+inf' or now
  local members = redis.call('ZRANGE', set, '-inf', due, 'BYSCORE', 'LIMIT', 0, ARGV[1])
  if set == running then
    for i, member in ipairs(members) do
      local id = string.sub(member, 1, 16)
      local place, priority, rescues, slot, rest = header(id)
      if place then
        redis.call('HSET', data, 'h' .. id, table.concat({place, priority, rescues + 1, slot, rest}, ' '))
      end
      members[i] = id
    end
  end
  make_ready(members)
  if #members > 0 then redis.call('ZREMRANGEBYRANK', set, 0, #members - 1) end
  if #members == tonumber(ARGV[1]) then more = 1 end
  local at = redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]
  if at then soonest = math.min(soonest or math.huge, at - now) end
end
local blocked = ARGV[2] == '1' and redis.call('EXISTS', retrying, running) > 0
return {more, blocked and 0 or redis.call('EXISTS', ready), soonest}
