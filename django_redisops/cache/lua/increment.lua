#!lua
-- Add to an integer, keeping its expiry.
-- KEYS: the entry. ARGV: the amount, and 1 to create a missing entry.
-- Result: the sum as text (a Lua number would round it), nil if missing, or 0 if Redis cannot do this sum.
if ARGV[2] ~= '1' and redis.call('EXISTS', KEYS[1]) == 0 then return nil end
if type(redis.pcall('INCRBY', KEYS[1], ARGV[1])) == 'table' then return 0 end
return redis.call('GET', KEYS[1])
