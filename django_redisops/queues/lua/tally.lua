#!lua
-- Adds to a minute's throughput. A minute's first figures push out the minutes that are too old.
-- KEYS: minutes
-- ARGV: how many minutes are kept, the minute; then its done, failed and busy_us
-- Returns nothing.
local kept, minute = tonumber(ARGV[1]), ARGV[2]
if redis.call('HEXISTS', KEYS[1], minute .. ':done') == 0 then
  local stored = redis.call('HGETALL', KEYS[1])
  for i = 1, #stored, 2 do
    if (tonumber(string.match(stored[i], '^%d+')) or math.huge) < minute - kept then
      redis.call('HDEL', KEYS[1], stored[i])
    end
  end
end
for i, figure in ipairs({'done', 'failed', 'busy_us'}) do
  redis.call('HINCRBY', KEYS[1], minute .. ':' .. figure, ARGV[2 + i])
end
redis.call('EXPIRE', KEYS[1], kept * 60)
