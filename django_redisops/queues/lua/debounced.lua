#!lua flags=no-writes
-- KEYS: data
-- ARGV: debounce key
-- Result: the payload being tried and the one waiting, where there are any
local bodies = {}
for _, id in ipairs(redis.call('HMGET', KEYS[1], 'r|' .. ARGV[1], 'w|' .. ARGV[1])) do
  bodies[#bodies + 1] = id and redis.call('HGET', KEYS[1], 'p' .. id) or nil
end
return bodies
