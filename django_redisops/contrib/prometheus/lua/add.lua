#!lua flags=allow-oom
-- Add one process's batch of counts, unless it was added before.
-- KEYS: the number of that process's last batch, then a counter for each count
-- ARGV: the batch's number, seconds to remember it, the most labels of a counter, the label for the rest,
--       then label, count, ...
if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then
  return
end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
for i = 2, #KEYS do
  local label = ARGV[2 * i + 1]
  if redis.call('HEXISTS', KEYS[i], label) == 0 and redis.call('HLEN', KEYS[i]) >= tonumber(ARGV[3]) then
    label = ARGV[4]
  end
  redis.call('HINCRBY', KEYS[i], label, ARGV[2 * i + 2])
end
