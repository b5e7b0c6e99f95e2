#!lua flags=allow-oom
-- Record a worker, or with an empty record forget it. Forget those that fell silent long ago.
-- KEYS: last heartbeats, records, directives
-- ARGV: worker id, record, microseconds of silence, then the directives the worker knows: field, value, ...
-- Result: the directives in force: field, value, ...
--#include core/clock.lua
local now = now_us()
local gone = redis.call('ZRANGE', KEYS[1], 0, now - ARGV[3], 'BYSCORE', 'LIMIT', 0, 100)
if ARGV[2] == '' then
  gone[#gone + 1] = ARGV[1]
end
local function issued(directive)
  return tonumber(string.match(directive or '0', '^%d+'))
end
-- A directive goes only when a newer one replaces it. Any other that is missing, Redis has lost.
for i = 4, #ARGV, 2 do
  local newer = redis.call('HMGET', KEYS[3], ARGV[i], string.match(ARGV[i], '^[^|]*') .. '|all|')
  if issued(ARGV[i + 1]) > math.max(issued(newer[1]), issued(newer[2])) then
    redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1])
  end
end
for _, id in ipairs(gone) do
  redis.call('ZREM', KEYS[1], id)
  redis.call('HDEL', KEYS[2], id)
  if id ~= ARGV[1] or ARGV[2] == '' then
    redis.call('HDEL', KEYS[3], 'pause|worker|' .. id, 'throttle|worker|' .. id)
  end
end
if ARGV[2] ~= '' then
  redis.call('ZADD', KEYS[1], now, ARGV[1])
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
end
return redis.call('HGETALL', KEYS[3])
