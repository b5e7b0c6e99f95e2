#!lua flags=allow-oom
-- Delete a message unless it is running or dead.
-- KEYS: see shard.lua
-- ARGV: number
-- Result: 1 if it was deleted
--#include queues/lua/shard.lua
local id = ARGV[1]
local place, _, _, slot = header(id)
if not place then return 0 end
local found = redis.call('ZREM', ready, place .. id)
for _, set in ipairs({delayed, retrying, parked}) do
  found = found + redis.call('ZREM', set, id)
end
if found == 0 then return 0 end
redis.call('HDEL', data, 'h' .. id, 'p' .. id)
free_key(id, slot)
return 1
