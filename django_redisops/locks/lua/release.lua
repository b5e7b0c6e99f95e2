#!lua flags=allow-oom
-- KEYS: lock, waiters
-- ARGV: token
-- Returns 1 if the token held the lock, else 0.
--#include locks/lua/line.lua

return release(KEYS[1], KEYS[2], ARGV[1]) and 1 or 0
