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

local ids, slots, slots_at, n = {}, {}, {}, 0
for i = 1, #tickets do ids[i] = string.sub(tickets[i], 17) end
local headers = read_headers(ids)
for i = 1, #ids do
  local waits_as, key = string.match(headers[i] or '', '^%d+ %S+ %d+ (w(%S+))')
  if key then slots[n + 1], slots[n + 2], slots_at[i], n = waits_as, 'r' .. key, n + 1, n + 2 end
end
local holders = call_for_all('HMGET', data, slots)

local expiry, token, room = string.format('%d', now_us() + ARGV[3]), ARGV[2], tonumber(ARGV[5])
local claimed, leases, vacated, occupied, taken, count, moved = {}, {}, {}, {}, 0, 0, 0
for i = 1, #ids do
  local id, at = ids[i], slots_at[i]
  local is_waiting = at and holders[at] == id
  if is_waiting and holders[at + 1] then
    if ARGV[4] == 'ordered' and count > 0 then break end  -- Nothing may overtake it.
    redis.call('ZADD', parked, 0, id)
  else
    if is_waiting then
      moved = moved + 1
      vacated[moved], occupied[2 * moved - 1], occupied[2 * moved] = slots[at], slots[at + 1], id
    end
    local payload = redis.call('HGET', data, 'p' .. id) or ''  -- One by one, since each may be huge.
    count, room = count + 1, room - #payload
    claimed[3 * count - 2], claimed[3 * count - 1], claimed[3 * count] = id, headers[i] or '', payload
    leases[2 * count - 1], leases[2 * count] = expiry, id .. token
  end
  taken = i
  if room < 0 then break end
end
call_for_all('HDEL', data, vacated)
call_for_all('HSET', data, occupied)
call_for_all('ZADD', running, leases)
-- By rank, the cost does not grow with the backlog.
local first = redis.call('ZRANK', ready, tickets[ARGV[4] == 'lifo' and taken or 1])
redis.call('ZREMRANGEBYRANK', ready, first, first + taken - 1)
return count > 0 and claimed or 0
