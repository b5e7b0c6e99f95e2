#!lua
-- Replace a value unless it has changed, keeping its expiry.
-- KEYS: the entry. ARGV: the value that was read, and the new one. Result: 1 if replaced, else 0.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
