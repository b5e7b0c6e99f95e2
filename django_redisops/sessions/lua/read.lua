#!lua flags=allow-oom
-- KEYS: session
-- Returns {data, version, idle}, 'gone' or 'moved', whoever holds the lock.

local session = redis.call('HMGET', KEYS[1], 'data', 'version', 'idle')
if not session[1] then return redis.call('HEXISTS', KEYS[1], 'moved') == 1 and 'moved' or 'gone' end
if session[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], session[3]) end
return session
