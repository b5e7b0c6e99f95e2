-- The one lock, for the scripts that include it. `lock` holds its owner's token. `waiters` orders the
-- tokens of those in line; each listens on the channel "<lock>:<token>" for how many milliseconds
-- to sleep before it looks again. The first in line always knows when the present lease ends.
--#include core/clock.lua

local RESERVATION_MS = 500

-- Returns the first waiter. One that no longer listens has died, and is dropped.
local function tell_first(lock, waiters, sleep_ms)
  while true do
    local first = redis.call('ZRANGE', waiters, '0', '0')[1]
    if not first or redis.call('SPUBLISH', lock .. ':' .. first, sleep_ms) > 0 then return first end
    redis.call('ZREM', waiters, first)
  end
end

-- Reserves a free lock for the first waiter, briefly, since it may be frozen.
local function hand_on(lock, waiters)
  local first = tell_first(lock, waiters, 0)
  if first then
    redis.call('ZREM', waiters, first)
    redis.call('SET', lock, first, 'PX', RESERVATION_MS)
    tell_first(lock, waiters, RESERVATION_MS)
  end
  return first
end

local function leave_line(lock, waiters, token)
  if redis.call('ZREM', waiters, token) == 1 then
    tell_first(lock, waiters, math.max(redis.call('PTTL', lock), 0))
  end
end

-- Returns nil once `token` holds the lock; else the milliseconds left of the lease.
-- With `wait_ms` above zero the caller joins the line, or stays in it; with zero it leaves.
local function acquire(lock, waiters, token, lease_ms, wait_ms)
  local holder = redis.call('EXISTS', lock, waiters) > 0 and (redis.call('GET', lock) or hand_on(lock, waiters))
  if not holder or holder == token then
    redis.call('SET', lock, token, 'PX', lease_ms)
    if holder then tell_first(lock, waiters, lease_ms) end
    return nil
  end
  if wait_ms == '0' then
    leave_line(lock, waiters, token)
  else
    redis.call('ZADD', waiters, 'NX', now_us(), token)
    if redis.call('PTTL', waiters) < tonumber(wait_ms) then redis.call('PEXPIRE', waiters, wait_ms) end
  end
  return math.max(redis.call('PTTL', lock), 1)
end

-- Gives up the lock, a reservation or a place in line. Returns whether `token` held the lock.
local function release(lock, waiters, token)
  if redis.call('GET', lock) ~= token then
    leave_line(lock, waiters, token)
    return false
  end
  if not hand_on(lock, waiters) then redis.call('DEL', lock) end
  return true
end

-- Ends the lock for everyone, when what it guarded is gone.
local function dissolve(lock, waiters)
  for _, token in ipairs(redis.call('ZRANGE', waiters, 0, -1)) do
    redis.call('SPUBLISH', lock .. ':' .. token, 0)
  end
  redis.call('DEL', lock, waiters)
end
