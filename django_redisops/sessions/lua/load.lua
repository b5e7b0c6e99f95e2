#!lua
-- KEYS: session, lock, waiters
-- ARGV: token, lease (ms), wait (ms), most waiters
-- Returns {data, version} with the lock held; 'gone' or 'moved' with no lock made; or, while the lock
-- is taken, an integer as `acquire` does.
--#include locks/lua/line.lua

local session = redis.call('HMGET', KEYS[1], 'data', 'version', 'idle', 'moved')
if not session[1] then
  release(KEYS[2], KEYS[3], ARGV[1])
  return session[4] and 'moved' or 'gone'
end
local busy = acquire(KEYS[2], KEYS[3], ARGV[1], ARGV[2], ARGV[3], ARGV[4])
if busy then return busy end
if session[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], session[3]) end
return {session[1], session[2]}
