#!lua flags=no-writes
-- Count a shard's messages. A delay that has ended counts as ready.
-- KEYS: see shard.lua, then dead
-- Result: ready, delayed, retrying, running, dead, and for how many microseconds the oldest has been ready
--#include queues/lua/shard.lua
local now = now_us()
local counts, oldest = {redis.call('ZCARD', ready) + redis.call('ZCARD', parked)}, now
for i, set in ipairs({delayed, retrying}) do
  local due = redis.call('ZCOUNT', set, '-inf', now)
  counts[1], counts[i + 1] = counts[1] + due, redis.call('ZCARD', set) - due
  oldest = math.min(oldest, redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2] or now)
end
local above = '-inf'
for _ = 1, 1000 do  -- The first of each priority is its oldest.
  local first = redis.call('ZRANGE', ready, above, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  if #first == 0 then break end
  oldest, above = math.min(oldest, string.sub(first[1], 1, 16)), '(' .. first[2]
end
counts[4], counts[5], counts[6] = redis.call('ZCARD', running), redis.call('ZCARD', KEYS[7]) / 2, now - oldest
return counts
