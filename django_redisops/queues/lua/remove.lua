#!lua flags=allow-oom
-- Delete messages, unless they are running or dead, or a debounce gave them another payload.
-- KEYS: see shard.lua
-- ARGV: for each: number, SHA-1 of the payload that it must have (or nothing, for any)
-- Result: how many were deleted
--#include queues/lua/shard.lua
local count = 0
for i = 1, #ARGV, 2 do
  local id = ARGV[i]
  if ARGV[i + 1] == '' or redis.sha1hex(redis.call('HGET', data, 'p' .. id) or '') == ARGV[i + 1] then
    local place, _, _, slot = header(id)
    local found = redis.call('ZREM', delayed, id) + redis.call('ZREM', retrying, id)
      + redis.call('ZREM', parked, id) + redis.call('ZREM', ready, (place or id) .. id)
    if found > 0 then
      count, slot = count + 1, slot or '-'
      redis.call('HDEL', data, 'h' .. id, 'p' .. id)
      if redis.call('HGET', data, slot) == id then
        redis.call('HDEL', data, slot)
      else
        free_keys({id}, {run_slot(slot)})
      end
    end
  end
end
return count
