-- A claim is packed as: count, period (ms), cost, enforced (0 or 1), and the field that holds its state.
-- The field's first letter names the algorithm.
local CLAIM, FIXED, SLIDING = '>dddBs', 102, 115
