#!lua flags=allow-oom
-- Take messages out of dead letters, to run again or for good.
-- KEYS: see shard.lua, then dead, groups
-- ARGV: 1 to run them again, then their numbers
-- Result: how many were dead letters
--#include queues/lua/shard.lua
local now, count = string.format('%d', now_us()), 0
for i = 2, #ARGV do
  local id = ARGV[i]
  local group = redis.call('HGET', data, 'g' .. id)
  if group then
    local died, priority, _, slot, rest = header(id)
    redis.call('ZREM', KEYS[7], '*|' .. died .. id, group .. '|' .. died .. id)
    if redis.call('ZINCRBY', KEYS[8], -1, group) == '0' then redis.call('ZREM', KEYS[8], group) end
    if ARGV[1] == '1' then
      if slot ~= '-' then redis.call('HSETNX', data, run_slot(slot), id) end
      local extra = string.match(rest, '^%d+ %d+ (.*)$')
      redis.call('HSET', data, 'h' .. id, table.concat({now, priority, 0, slot, 0, 0, extra}, ' '))
      redis.call('HDEL', data, 'g' .. id)
      make_ready({id})
    else
      redis.call('HDEL', data, 'g' .. id, 'h' .. id, 'p' .. id)
    end
    count = count + 1
  end
end
if ARGV[1] == '1' then wake() end
return count
