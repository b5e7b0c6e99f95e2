#!lua
-- Creates a session from the old engine's copy, at most once.
-- KEYS: session, fingerprint of the old copy
-- ARGV: version, data, user id, lifetime (ms), lifetime that each read renews (ms, or 0),
--       fingerprint, its lifetime (ms)

if redis.call('EXISTS', KEYS[1], KEYS[2]) > 0 then return 0 end
redis.call('SET', KEYS[2], ARGV[6], 'PX', ARGV[7])
redis.call('HSET', KEYS[1], 'version', ARGV[1], 'data', ARGV[2], 'user', ARGV[3], 'idle', ARGV[5])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return 1
