#!lua flags=no-writes
-- Read messages that wait for their time, soonest first.
-- KEYS: data, then delayed or retrying
-- ARGV: offset, limit, limit in bytes
-- Result: for each: number, header, payload, microseconds until it is due
--#include core/clock.lua
local now, found, room = now_us(), {}, tonumber(ARGV[3])
local members = redis.call('ZRANGE', KEYS[2], ARGV[1], ARGV[1] + ARGV[2] - 1, 'WITHSCORES')
for i = 1, #members, 2 do
  local stored = redis.call('HMGET', KEYS[1], 'h' .. members[i], 'p' .. members[i])
  found[#found + 1] = {members[i], stored[1] or '', stored[2] or '', members[i + 1] - now}
  room = room - #(stored[2] or '')
  if room < 0 then break end
end
return found
