-- The functions of the current format. They name the schema with every table, so that no
-- session's search_path can lead them to another journal. Open defines them again if the
-- schema has been renamed.

-- Applies each append whose conditions hold, and returns a verdict for each: 0 applied,
-- 1 in conflict, 2 reserved by another process, 3 in conflict because the log already
-- has the new head. An empty head is none, and a null value deletes its key. Callers
-- sort the logs, so that they take their locks in one order.
CREATE OR REPLACE FUNCTION stepkeep.append(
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
            INSERT INTO stepkeep.logs VALUES (names[i], heads[i], expiries[i], expiries[i] <> 0) ON CONFLICT DO NOTHING;
        ELSE
            UPDATE stepkeep.logs
            SET head = heads[i], lease_expiry = expiries[i], leased = expiries[i] <> 0, reserved_by = NULL, reserved_until = NULL
            WHERE log = names[i] AND head = expected[i] AND lease_expiry <= seen[i]
                AND (reserved_by IS NULL OR reserved_by = caller OR reserved_until < clock_timestamp());
        END IF;
        IF NOT FOUND THEN
            SELECT * INTO tip FROM stepkeep.logs WHERE log = names[i];
            verdicts[i] := CASE
                WHEN tip.head = expected[i] THEN CASE WHEN tip.lease_expiry <= seen[i] THEN 2 ELSE 1 END
                WHEN coalesce(tip.head, '') = heads[i] THEN 3
                ELSE 1
            END;
            -- The commit that left this head may have been cut off in its wait for a
            -- synchronous standby. With a write, this one waits instead.
            IF verdicts[i] <> 2 AND current_setting('synchronous_standby_names') <> '' THEN
                PERFORM setval('stepkeep.barrier', 1);
            END IF;
            CONTINUE;
        END IF;
        verdicts[i] := 0;
        IF drops[i] THEN
            DELETE FROM stepkeep.records WHERE log = names[i];
        END IF;
        IF heads[i] = '' THEN
            DELETE FROM stepkeep.logs WHERE log = names[i];
        END IF;
    END LOOP;

    -- No statement joins a table: a plan made while it was small would walk all of it.
    IF cardinality(record_of) > 0 THEN
        INSERT INTO stepkeep.records
        SELECT names[w.i], w.key, w.value FROM unnest(record_of, record_keys, record_values) AS w (i, key, value)
        WHERE verdicts[w.i] = 0 AND w.value IS NOT NULL
        ON CONFLICT (log, key) DO UPDATE SET value = excluded.value;
    END IF;
    IF array_position(record_values, NULL) IS NOT NULL THEN
        FOR gone IN
            SELECT names[w.i] AS log, w.key FROM unnest(record_of, record_keys, record_values) AS w (i, key, value)
            WHERE verdicts[w.i] = 0 AND w.value IS NULL
        LOOP
            DELETE FROM stepkeep.records WHERE log = gone.log AND key = gone.key;
        END LOOP;
    END IF;
    IF cardinality(listing_of) > 0 THEN
        INSERT INTO stepkeep.listings
        SELECT w.key, w.value FROM unnest(listing_of, listing_keys, listing_values) AS w (i, key, value)
        WHERE verdicts[w.i] = 0 AND w.value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET value = excluded.value;
    END IF;
    IF array_position(listing_values, NULL) IS NOT NULL THEN
        DELETE FROM stepkeep.listings WHERE key = ANY (ARRAY(
            SELECT w.key FROM unnest(listing_of, listing_keys, listing_values) AS w (i, key, value)
            WHERE verdicts[w.i] = 0 AND w.value IS NULL));
    END IF;
    RETURN verdicts;
END
$$;

-- Is append, but applies all or none.
CREATE OR REPLACE FUNCTION stepkeep.append_together(
    bigint, bytea[], bytea[], bytea[], bigint[], bigint[], boolean[], integer[], bytea[], bytea[], integer[], bytea[], bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    verdicts integer[];
BEGIN
    verdicts := stepkeep.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13);
    IF 0 <> ANY (verdicts) THEN
        RAISE USING ERRCODE = 'SK002';
    END IF;
    RETURN verdicts;
EXCEPTION WHEN SQLSTATE 'SK002' THEN
    RETURN verdicts;
END
$$;

-- Fails, and so undoes the caller's transaction, unless the store is unsealed, is in the
-- caller's epoch and has each receipt that the caller knows of. Given a slot, it then leaves
-- a receipt there and returns its time. A slot's time only grows, whatever the clock does.
CREATE OR REPLACE FUNCTION stepkeep.witness(known_epoch bigint, slots bigint[], times bigint[], own_slot bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    state record;
    signed bigint;
BEGIN
    SELECT seal, epoch, pruned, EXISTS (
        SELECT FROM unnest(slots, times) AS known (slot, committed)
        WHERE known.committed > coalesce((SELECT r.committed FROM stepkeep.receipts r WHERE r.slot = known.slot), pruned)
    ) AS lacks INTO STRICT state FROM stepkeep.store;
    IF state.seal <> '' THEN
        RAISE USING ERRCODE = 'SK003', MESSAGE = state.seal;
    ELSIF state.epoch > known_epoch THEN
        RAISE 'the store has been replaced' USING ERRCODE = 'SK004';
    ELSIF state.epoch < known_epoch OR state.lacks THEN
        RAISE 'the store has lost commits' USING ERRCODE = 'SK005';
    ELSIF own_slot IS NULL THEN
        RETURN 0;
    END IF;

    INSERT INTO stepkeep.receipts AS r VALUES (own_slot, greatest(extract(epoch FROM clock_timestamp()) * 1e6, state.pruned + 1))
    ON CONFLICT (slot) DO UPDATE SET committed = greatest(excluded.committed, r.committed + 1)
    RETURNING committed INTO signed;
    RETURN signed;
END
$$;
