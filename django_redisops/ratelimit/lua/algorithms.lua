-- Each algorithm takes the stored state (or false) and returns:
--   how much is used, how long until `cost` fits (if it does not), and when nothing is used any more;
--   then the state, and that same time, once `cost` is spent.

-- State: the window's end, and how much is used.
local function fixed(state, now, count, period, cost)
  local ends, used = 0, 0
  if state then ends, used = struct.unpack('>dd', state) end
  if ends <= now then ends, used = now - now % period + period, 0 end
  return used, ends - now, ends, struct.pack('>dd', ends, used + cost), ends
end

-- To bound a large limit's list, hits in one hundredth of the period share an entry with the latest's time.
local function slice_start(time, count, period)
  return count > 100 and time - time % math.ceil(period / 100) or time
end

-- State: how much is used, then a time and a cost for each hit, oldest first.
local function sliding(state, now, count, period, cost)
  state = state or struct.pack('>d', 0)
  local used, first = struct.unpack('>d', state)
  while first < #state do
    local at, spent = struct.unpack('>dd', state, first)
    if at + period > now then break end
    used, first = used - spent, first + 16
  end
  local wait, excess = 0, used + cost - count
  for position = first, #state, 16 do
    if excess <= 0 then break end
    local at, spent = struct.unpack('>dd', state, position)
    wait, excess = at + period - now, excess - spent
  end
  local idle, last, time, entry = now, #state, now, cost
  if first < #state then
    local at, spent = struct.unpack('>dd', state, #state - 15)
    idle = at + period
    if at >= slice_start(now, count, period) then last, time, entry = last - 16, math.max(at, now), cost + spent end
  end
  state = struct.pack('>d', used + cost) .. string.sub(state, first, last) .. struct.pack('>dd', time, entry)
  return used, wait, idle, state, time + period
end

-- State: a time, and the tokens missing then, multiplied by the period so that the refill is a whole number.
local function bucket(state, now, count, period, cost)
  local missing, refill = 0, math.max(count, 1)
  if state then
    local at, stored = struct.unpack('>dd', state)
    missing = math.max(0, math.min(stored, count * period) - math.max(0, now - at) * refill)
  end
  local after = missing + cost * period
  return math.ceil(missing / period), math.ceil((after - count * period) / refill),
    now + math.ceil(missing / refill), struct.pack('>dd', now, after), now + math.ceil(after / refill)
end
