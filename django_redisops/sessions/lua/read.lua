#!lua flags=allow-oom
-- KEYS: session
-- Returns {data, version}, 'gone' or 'moved', whoever holds the lock.

local session = redis.call('HMGET', KEYS[1], 'data', 'version', 'idle', 'moved')
if not session[1] then return session[4] and 'moved' or 'gone' end
if session[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], session[3]) end
return {session[1], session[2]}
