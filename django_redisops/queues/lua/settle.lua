#!lua flags=allow-oom
-- Delete or move on the messages that a claim still holds: at most 1,000 of each kind.
-- KEYS: see shard.lua, then dead, groups
-- ARGV: token, 1 if the queue is ordered, "number slot" of every finished message in one text,
--       then for each other: number, state, delay in microseconds, group, header without its place
-- Result: the numbers of those that the claim no longer held
--#include queues/lua/shard.lua
local now, token, lost, handed_back = now_us(), ARGV[1], {}, {}
local finished, keyed, slots, n, m = {}, {}, {}, 0, 0
for id, slot in string.gmatch(ARGV[3], '(%d+) (%S+)') do
  if redis.call('ZREM', running, id .. token) == 1 then
    finished[n + 1], finished[n + 2], n = 'h' .. id, 'p' .. id, n + 2
    if slot ~= '-' then keyed[m + 1], slots[m + 1], m = id, run_slot(slot), m + 1 end
  else
    lost[#lost + 1] = id
  end
end
call_for_all('HDEL', data, finished)
free_keys(keyed, slots)
for i = 4, #ARGV, 5 do
  local id, state = ARGV[i], ARGV[i + 1]
  if redis.call('ZREM', running, id .. token) == 1 then
    local place, _, _, slot = header(id)
    local at = string.format('%d', now + ARGV[i + 2])
    if state == 'DEAD' or (state == 'RETRYING' and ARGV[2] == '0') then place = at end
    redis.call('HSET', data, 'h' .. id, (place or id) .. ' ' .. ARGV[i + 4])
    if state == 'READY' then
      handed_back[#handed_back + 1] = id
    elseif state == 'RETRYING' then
      redis.call('ZADD', retrying, at, id)
    elseif state == 'RUNNING' then
      redis.call('ZADD', running, at, id .. token)
    else
      free_keys({id}, {run_slot(slot or '-')})
      redis.call('HSET', data, 'g' .. id, ARGV[i + 3])
      redis.call('ZADD', KEYS[7], 0, '*|' .. at .. id, 0, ARGV[i + 3] .. '|' .. at .. id)
      redis.call('ZINCRBY', KEYS[8], 1, ARGV[i + 3])
    end
  else
    lost[#lost + 1] = id
  end
end
make_ready(handed_back)
if #handed_back > 0 then wake() end
return lost
