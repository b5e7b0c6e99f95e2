-- Whether `token` may replace the session that it read at `version`.
local function is_unchanged(session, lock, token, version)
  local holder = redis.call('GET', lock)
  return (not holder or holder == token) and (redis.call('HGET', session, 'version') or '') == version
end
