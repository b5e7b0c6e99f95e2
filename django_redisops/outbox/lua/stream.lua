-- What the outbox's scripts share.

local function as_table(pairs_list)
  local fields = {}
  for i = 1, #pairs_list, 2 do
    fields[pairs_list[i]] = pairs_list[i + 1]
  end
  return fields
end

local function entries_added(stream)
  if redis.call('EXISTS', stream) == 0 then
    return 0
  end
  return as_table(redis.call('XINFO', 'STREAM', stream))['entries-added']
end

-- Marks and markers speak of entries, so they must not outlive a stream that was deleted or evicted.
local function forget_if_deleted(stream, marks, markers)
  if entries_added(stream) < tonumber(redis.call('HGET', marks, 'added') or 0) then
    redis.call('DEL', marks, markers)
  end
end

-- The group that is furthest behind, and the range end that leaves out all it has yet to read or acknowledge.
local function slowest_group(stream)
  local name, least_ms, least_seq
  local function needs(group, id, offset)
    local ms, seq = string.match(id, '(%d+)-(%d+)')
    ms, seq = tonumber(ms), tonumber(seq) + offset
    if not name or ms < least_ms or (ms == least_ms and seq < least_seq) then
      name, least_ms, least_seq = group, ms, seq
    end
  end
  for _, reply in ipairs(redis.call('EXISTS', stream) == 1 and redis.call('XINFO', 'GROUPS', stream) or {}) do
    local group = as_table(reply)
    needs(group.name, group['last-delivered-id'], 1)
    if group.pending > 0 then
      needs(group.name, redis.call('XPENDING', stream, group.name)[2], 0)
    end
  end
  return name, name and string.format('(%.0f-%.0f', least_ms, least_seq)
end
