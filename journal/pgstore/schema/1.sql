-- One row for each log that has a head: its sequence number in 8 bytes, and its hash.
-- Most updates leave the indexed columns alone, and so stay on their page.
CREATE TABLE stepkeep.logs (
    log            bytea PRIMARY KEY,
    head           bytea NOT NULL,
    lease_expiry   bigint NOT NULL, -- Unix nanoseconds, or 0
    leased         boolean NOT NULL,
    reserved_by    bigint,
    reserved_until timestamptz
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX ON stepkeep.logs (log) WHERE leased;

-- The events, entries and chunks of each log. A key starts with its space.
CREATE TABLE stepkeep.records (
    log   bytea,
    key   bytea,
    value bytea NOT NULL,
    PRIMARY KEY (log, key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE stepkeep.records ALTER value SET STORAGE EXTERNAL; -- large values come compressed

-- The index that all logs share. Its queues are scanned from the front, where the
-- deleted rows are, so it is vacuumed early.
CREATE TABLE stepkeep.listings (
    key   bytea PRIMARY KEY,
    value bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

-- Applies each append whose conditions hold, and returns a verdict for each: 0 applied,
-- 1 in conflict, 2 reserved by another process, 3 in conflict because the log already
-- has the new head. An empty head is none, and a null value deletes its key. Callers
-- sort the logs, so that they take their locks in one order.
--
-- The bodies find their tables by the session's search_path, so the schema can be renamed.
CREATE FUNCTION stepkeep.append(
    caller bigint, names bytea[], expected bytea[], heads bytea[], seen bigint[], expiries bigint[], drops boolean[],
    record_of integer[], record_keys bytea[], record_values bytea[],
    listing_of integer[], listing_keys bytea[], listing_values bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    verdicts integer[];
    tip record;
    gone record;
BEGIN
    -- Setting it holds it until the commit, even if the configuration is reloaded.
    IF set_config('synchronous_commit', current_setting('synchronous_commit'), true) = 'off' THEN
        RAISE 'synchronous_commit is off' USING ERRCODE = 'SK001';
    END IF;

    FOR i IN 1 .. cardinality(names) LOOP
        IF expected[i] = '' THEN
            INSERT INTO logs VALUES (names[i], heads[i], expiries[i], expiries[i] <> 0) ON CONFLICT DO NOTHING;
        ELSE
            UPDATE logs
            SET head = heads[i], lease_expiry = expiries[i], leased = expiries[i] <> 0, reserved_by = NULL, reserved_until = NULL
            WHERE log = names[i] AND head = expected[i] AND lease_expiry <= seen[i]
                AND (reserved_by IS NULL OR reserved_by = caller OR reserved_until < clock_timestamp());
        END IF;
        IF NOT FOUND THEN
            SELECT * INTO tip FROM logs WHERE log = names[i];
            verdicts[i] := CASE
                WHEN tip.head = expected[i] THEN CASE WHEN tip.lease_expiry <= seen[i] THEN 2 ELSE 1 END
                WHEN coalesce(tip.head, '') = heads[i] THEN 3
                ELSE 1
            END;
            -- The commit that left this head may have been cut off in its wait for a
            -- synchronous standby. Locking the row is a write, so this one waits instead.
            IF verdicts[i] = 3 THEN
                PERFORM FROM logs WHERE log = names[i] FOR UPDATE;
            END IF;
            CONTINUE;
        END IF;
        verdicts[i] := 0;
        IF drops[i] THEN
            DELETE FROM records WHERE log = names[i];
        END IF;
        IF heads[i] = '' THEN
            DELETE FROM logs WHERE log = names[i];
        END IF;
    END LOOP;

    -- No statement joins a table: a plan made while it was small would walk all of it.
    IF cardinality(record_of) > 0 THEN
        INSERT INTO records
        SELECT names[w.i], w.key, w.value FROM unnest(record_of, record_keys, record_values) AS w (i, key, value)
        WHERE verdicts[w.i] = 0 AND w.value IS NOT NULL
        ON CONFLICT (log, key) DO UPDATE SET value = excluded.value;
    END IF;
    IF array_position(record_values, NULL) IS NOT NULL THEN
        FOR gone IN
            SELECT names[w.i] AS log, w.key FROM unnest(record_of, record_keys, record_values) AS w (i, key, value)
            WHERE verdicts[w.i] = 0 AND w.value IS NULL
        LOOP
            DELETE FROM records WHERE log = gone.log AND key = gone.key;
        END LOOP;
    END IF;
    IF cardinality(listing_of) > 0 THEN
        INSERT INTO listings
        SELECT w.key, w.value FROM unnest(listing_of, listing_keys, listing_values) AS w (i, key, value)
        WHERE verdicts[w.i] = 0 AND w.value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET value = excluded.value;
    END IF;
    IF array_position(listing_values, NULL) IS NOT NULL THEN
        DELETE FROM listings WHERE key = ANY (ARRAY(
            SELECT w.key FROM unnest(listing_of, listing_keys, listing_values) AS w (i, key, value)
            WHERE verdicts[w.i] = 0 AND w.value IS NULL));
    END IF;
    RETURN verdicts;
END
$$;

-- Is append, but applies all or none.
CREATE FUNCTION stepkeep.append_together(
    bigint, bytea[], bytea[], bytea[], bigint[], bigint[], boolean[], integer[], bytea[], bytea[], integer[], bytea[], bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    verdicts integer[];
BEGIN
    verdicts := append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13);
    IF 0 <> ANY (verdicts) THEN
        RAISE USING ERRCODE = 'SK002';
    END IF;
    RETURN verdicts;
EXCEPTION WHEN SQLSTATE 'SK002' THEN
    RETURN verdicts;
END
$$;
