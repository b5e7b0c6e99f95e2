#!lua flags=allow-oom
-- KEYS: stream, marks, markers
-- ARGV: slots ("database:partition")
-- Returns Redis's time in microseconds, then each slot's mark, 0 if it has none.
--#include core/clock.lua
--#include outbox/lua/stream.lua
forget_if_deleted(KEYS[1], KEYS[2], KEYS[3])
local result = {now_us()}
for i, slot in ipairs(ARGV) do
  result[i + 1] = tonumber(redis.call('HGET', KEYS[2], 'mark:' .. slot) or 0)
end
return result
