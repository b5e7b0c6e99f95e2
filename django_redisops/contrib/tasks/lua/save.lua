#!lua flags=allow-oom
-- Store the progress of tasks. A success is never overwritten.
-- KEYS: one record for each task
-- ARGV: for each: status, progress, payload or '' to keep it, milliseconds to live or 0
-- Result: nothing
for i, key in ipairs(KEYS) do
  local status, progress, payload, ttl = unpack(ARGV, 4 * i - 3, 4 * i)
  if redis.call('HGET', key, 'status') ~= 'SUCCESSFUL' then
    redis.call('HSET', key, 'status', status, 'progress', progress)
    if payload ~= '' then redis.call('HSET', key, 'payload', payload) end
    if ttl == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ttl) end
  end
end
