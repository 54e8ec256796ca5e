-- Format 2 adds events and fields that a sidecar of format 1 would not understand.

-- A publication that includes this table allows no update of it without a replica identity.
-- A new primary key would stop the subscribers whose copy of the table lacks it.
ALTER TABLE stepkeep.store REPLICA IDENTITY FULL;

-- Setting this sequence writes to the WAL, locks no row and leaves nothing to vacuum.
-- Its value means nothing. The type barrier in standby.go says what it is for.
CREATE SEQUENCE stepkeep.barrier;
