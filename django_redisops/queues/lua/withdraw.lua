#!lua flags=allow-oom
-- Delete messages that were copied elsewhere, unless they have started or a debounce gave them a new payload.
-- KEYS: see shard.lua
-- ARGV: for each: number, SHA-1 of the payload that was copied
-- Result: nothing
--#include queues/lua/shard.lua
for i = 1, #ARGV, 2 do
  local id = ARGV[i]
  if redis.sha1hex(redis.call('HGET', data, 'p' .. id) or '') == ARGV[i + 1] then
    local place, _, _, slot = header(id)
    local found = redis.call('ZREM', delayed, id) + redis.call('ZREM', retrying, id)
      + redis.call('ZREM', parked, id) + redis.call('ZREM', ready, (place or id) .. id)
    if found > 0 then
      redis.call('HDEL', data, 'h' .. id, 'p' .. id)
      free_key(id, slot or '-')
    end
  end
end
