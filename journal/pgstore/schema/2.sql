-- Format 2 adds events and fields that a sidecar of format 1 would not understand.
-- The tables stay as they are.
SELECT 1
