#!lua flags=no-writes
-- KEYS: last heartbeats, records
-- ARGV: microseconds of silence after which a worker is not listed
-- Result: {microseconds since the heartbeat, record} for each live worker
--#include core/clock.lua
local now = now_us()
local live = redis.call('ZRANGE', KEYS[1], now - ARGV[1], '+inf', 'BYSCORE', 'WITHSCORES')
local workers = {}
for i = 1, #live, 2 do
  workers[#workers + 1] = {now - live[i + 1], redis.call('HGET', KEYS[2], live[i])}
end
return workers
