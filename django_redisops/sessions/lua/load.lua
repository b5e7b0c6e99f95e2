#!lua
-- KEYS: session, lock, waiters
-- ARGV: token, lease (ms); to wait in line, for how long (ms) and the most waiters
-- Returns {data, version, idle} with the lock held; 'gone' or 'moved' with no lock made; or, while the lock
-- is taken, the milliseconds to sleep, or LINE_IS_FULL.

local session = redis.call('HMGET', KEYS[1], 'data', 'version', 'idle')
local function granted()
  if session[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], session[3]) end
  return session
end

-- The usual case: nobody holds the lock or waits for it.
if session[1] and redis.call('EXISTS', KEYS[2], KEYS[3]) == 0 then
  redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
  return granted()
end

--#include locks/lua/line.lua
local LINE_IS_FULL, PATIENCE_MS_PER_WAITER, BURST_FACTOR = -1, 30, 4
if not session[1] then
  release(KEYS[2], KEYS[3], ARGV[1])
  return redis.call('HEXISTS', KEYS[1], 'moved') == 1 and 'moved' or 'gone'
end
local left = acquire(KEYS[2], KEYS[3], ARGV[1], ARGV[2], ARGV[3] or '0')
if left then
  local most, place = tonumber(ARGV[4]), redis.call('ZRANK', KEYS[3], ARGV[1])
  if not place or place < most then return left end
  -- The limit is for a line that is stuck. A burst of quick requests may overrun it, up to a point.
  local held = left > RESERVATION_MS and ARGV[2] - left or 0
  local patience = most * PATIENCE_MS_PER_WAITER - held
  if patience > 0 and place < most * BURST_FACTOR then return math.min(left, patience) end
  leave_line(KEYS[2], KEYS[3], ARGV[1])
  return LINE_IS_FULL
end
return granted()
