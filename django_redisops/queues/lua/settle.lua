#!lua flags=allow-oom
-- Delete or move on the messages that a claim still holds.
-- KEYS: see shard.lua, then dead, groups
-- ARGV: token, 1 if the queue is ordered, "number slot" of every finished message in one text,
--       then for each other: number, state, delay in microseconds, group, header without its place
-- Result: the numbers of those that the claim no longer held
--#include queues/lua/shard.lua
local now, lost, handed_back = now_us(), {}, false
for id, slot in string.gmatch(ARGV[3], '(%d+) (%S+)') do
  if redis.call('ZREM', running, id .. ARGV[1]) == 1 then
    redis.call('HDEL', data, 'h' .. id, 'p' .. id)
    free_key(id, slot)
  else
    lost[#lost + 1] = id
  end
end
for i = 4, #ARGV, 5 do
  local id, state = ARGV[i], ARGV[i + 1]
  if redis.call('ZREM', running, id .. ARGV[1]) == 1 then
    local place, _, _, slot = header(id)
    local at = string.format('%d', now + ARGV[i + 2])
    if state == 'DEAD' or (state == 'RETRYING' and ARGV[2] == '0') then place = at end
    redis.call('HSET', data, 'h' .. id, (place or id) .. ' ' .. ARGV[i + 4])
    if state == 'READY' then
      make_ready(id)
      handed_back = true
    elseif state == 'RETRYING' then
      redis.call('ZADD', retrying, at, id)
    elseif state == 'RUNNING' then
      redis.call('ZADD', running, at, id .. ARGV[1])
    else
      free_key(id, slot or '-')
      redis.call('HSET', data, 'g' .. id, ARGV[i + 3])
      redis.call('ZADD', KEYS[7], 0, '*|' .. at .. id, 0, ARGV[i + 3] .. '|' .. at .. id)
      redis.call('ZINCRBY', KEYS[8], 1, ARGV[i + 3])
    end
  else
    lost[#lost + 1] = id
  end
end
if handed_back then wake() end
return lost
