-- Format 2 adds events and fields that a sidecar of format 1 would not understand.

-- A publication that includes this table allows no update of it without a replica identity.
-- A new primary key would stop the subscribers whose copy of the table lacks it.
ALTER TABLE stepkeep.store REPLICA IDENTITY FULL;

-- Setting this sequence writes to the WAL, locks no row and leaves nothing to vacuum.
-- Its value means nothing. The type barrier in standby.go says what it is for.
CREATE SEQUENCE stepkeep.barrier;

-- The time of the last commit that was made in each slot, in Unix microseconds. The type
-- witness in witness.go says what it is for.
CREATE TABLE stepkeep.receipts (
    slot      bigint PRIMARY KEY,
    committed bigint NOT NULL
) WITH (fillfactor = 10);

-- epoch is when the store was created, or last erased or salvaged, and pruned is the time of
-- the newest receipt that has been deleted. Both are in Unix microseconds.
ALTER TABLE stepkeep.store
    ADD epoch bigint NOT NULL DEFAULT extract(epoch FROM now()) * 1e6,
    ADD pruned bigint NOT NULL DEFAULT 0;
