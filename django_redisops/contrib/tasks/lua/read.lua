#!lua flags=no-writes
-- Read the progress of tasks.
-- KEYS: one record for each task
-- Result: for each: its progress, '' if it has not been tried, or nil if it has no record
local found = {}
for i, key in ipairs(KEYS) do
  found[i] = redis.call('HGET', key, 'progress') or (redis.call('EXISTS', key) == 1 and '')
end
return found
