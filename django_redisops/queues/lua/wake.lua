-- Tell idle workers to look at this shard. They also poll, so a refused PUBLISH is no error.
local function wake()
  redis.pcall('PUBLISH', string.match(KEYS[1], '^[^{]*') .. 'queues:wake', KEYS[1])
end
