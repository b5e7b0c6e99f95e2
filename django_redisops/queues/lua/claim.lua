#!lua flags=allow-oom
-- Lease the next messages. A debounced follow-up whose twin holds the key is parked instead.
-- KEYS: see shard.lua
-- ARGV: limit, token, lease in microseconds, order (fifo, lifo or ordered), limit in bytes
-- Result: number, header, payload, for each; or 0 if it only parked, and should be called again
--#include queues/lua/shard.lua
if ARGV[4] == 'ordered' and redis.call('EXISTS', retrying, running) > 0 then return {} end
local tickets
if ARGV[4] == 'lifo' then
  local band = redis.call('ZRANGE', ready, 0, 0, 'WITHSCORES')[2] or 0
  tickets = redis.call('ZRANGE', ready, band, band, 'BYSCORE', 'REV', 'LIMIT', 0, ARGV[1])
else
  tickets = redis.call('ZRANGE', ready, 0, ARGV[1] - 1)
end
if #tickets == 0 then return {} end

local expiry = string.format('%d', now_us() + ARGV[3])
local claimed, leases, taken, room = {}, {}, 0, tonumber(ARGV[5])
for _, ticket in ipairs(tickets) do
  local id = string.sub(ticket, 17)
  local stored = redis.call('HMGET', data, 'h' .. id, 'p' .. id)
  local slot = string.match(stored[1] or '', '^%d+ %S+ %d+ (w%S+)')
  local holders = slot and redis.call('HMGET', data, slot, run_slot(slot))
  if slot and holders[1] == id and holders[2] then
    if ARGV[4] == 'ordered' and #claimed > 0 then break end  -- Nothing may overtake it.
    redis.call('ZADD', parked, 0, id)
  else
    if slot and holders[1] == id then
      redis.call('HDEL', data, slot)
      redis.call('HSET', data, run_slot(slot), id)
    end
    local n, m = #claimed, #leases
    claimed[n + 1], claimed[n + 2], claimed[n + 3] = id, stored[1] or '', stored[2] or ''
    leases[m + 1], leases[m + 2] = expiry, id .. ARGV[2]
    room = room - #claimed[n + 3]
  end
  taken = taken + 1
  if room < 0 then break end
end
-- By rank, the cost does not grow with the backlog.
local first = redis.call('ZRANK', ready, tickets[ARGV[4] == 'lifo' and taken or 1])
redis.call('ZREMRANGEBYRANK', ready, first, first + taken - 1)
if #leases == 0 then return 0 end
redis.call('ZADD', running, unpack(leases))
return claimed
