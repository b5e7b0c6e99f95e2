#!lua
-- Spend every claim, or none if an enforced one does not fit.
-- KEYS: each claim's budget, then the tally of refusals. Without a tally nothing is written: that is a peek.
-- ARGV: the claims.
-- Result: packed 8-byte integers, which cost less than an array. First the time, then for each claim what
--   remains, the wait (0 if it fits), and when nothing is used any more. Times are in ms.
--#include core/clock.lua
--#include ratelimit/lua/claim.lua
local now = math.floor(now_us() / 1000)
local claims = #ARGV
local tally = KEYS[claims + 1]

local function count_refusal(budget)
  if redis.call('ZINCRBY', tally, '1', budget) ~= '1' then return end
  redis.call('PEXPIREAT', tally, now - now % 86400000 + 86400000)
  -- Dropping half at a time gives a newcomer room to climb before the next cut.
  if redis.call('ZCARD', tally) > 256 then redis.call('ZREMRANGEBYRANK', tally, 0, -129) end
end

-- Most calls are one hit on a single fixed window.
if claims == 1 and tally then
  local count, period, cost, _, field = struct.unpack(CLAIM, ARGV[1])
  if cost == 1 and count > 0 and string.byte(field) == FIXED then
    local state, ends, used = redis.call('HGET', KEYS[1], field), 0, 0
    if state then ends, used = struct.unpack('>dd', state) end
    if ends <= now then ends, used = now - now % period + period, 0 end
    if used >= count then
      count_refusal(KEYS[1])
      return struct.pack('>i8i8i8i8', now, 0, ends - now, ends)
    end
    redis.call('HSET', KEYS[1], field, struct.pack('>dd', ends, used + 1))
    if used == 0 and redis.call('PEXPIRETIME', KEYS[1]) < ends then
      redis.call('PEXPIREAT', KEYS[1], string.format('%d', ends))
    end
    return struct.pack('>i8i8i8i8', now, count - used - 1, 0, ends)
  end
end

--#include ratelimit/lua/algorithms.lua
local result, writes = {now, 0, 0, 0}, {}
local refused, longest, slowest = false, 0, nil

for i = 1, claims do
  local count, period, cost, enforced, field = struct.unpack(CLAIM, ARGV[i])
  local letter = string.byte(field)
  local algorithm = letter == FIXED and fixed or letter == SLIDING and sliding or bucket
  local used, wait, idle, state, expires = algorithm(redis.call('HGET', KEYS[i], field), now, count, period, cost)
  if cost == 0 then
    wait = 0
  elseif used + cost <= count then
    wait, writes[i] = 0, {field, state, cost, expires, used == 0 or expires > idle}
  else
    if cost > count then wait = period end
    refused = refused or enforced == 1
    if wait > longest then longest, slowest = wait, KEYS[i] end
  end
  result[3 * i - 1], result[3 * i], result[3 * i + 1] = used < count and count - used or 0, wait, idle
end

if tally and slowest then count_refusal(slowest) end

for i = 1, claims do
  if tally and not refused and writes[i] then
    local field, state, cost, expires, outlives = unpack(writes[i])
    redis.call('HSET', KEYS[i], field, state)
    if outlives and redis.call('PEXPIRETIME', KEYS[i]) < expires then redis.call('PEXPIREAT', KEYS[i], expires) end
    result[3 * i - 1], result[3 * i + 1] = result[3 * i - 1] - cost, expires
  end
end
return struct.pack('>' .. string.rep('i8', #result), unpack(result))
