#!lua flags=allow-oom
-- Store a pause or a throttle. One for all workers replaces every other of its kind.
-- KEYS: directives
-- ARGV: kind, scope, target, value
--#include core/clock.lua
local at = now_us()
local present = redis.call('HGETALL', KEYS[1])
for i = 1, #present, 2 do
  at = math.max(at, string.match(present[i + 1], '^%d+') + 1)
  if ARGV[2] == 'all' and string.match(present[i], '^[^|]*') == ARGV[1] then
    redis.call('HDEL', KEYS[1], present[i])
  end
end
redis.call('HSET', KEYS[1], table.concat(ARGV, '|', 1, 3), string.format('%d %s', at, ARGV[4]))
