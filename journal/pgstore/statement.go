package pgstore

// statements holds the SQL for one schema.
type statements struct {
	append, appendTogether, extend, reserve, tip, lookUp, expired, barrier string
	witness, newestReceipt                                                 string
	// The first of each pair is for a log's own spaces, and the second for the index,
	// which ignores the log in $1.
	values, has, page [2]string
}

func newStatements(s schema) *statements {
	const parameters = "($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)"
	both := func(before, after string) [2]string {
		return [2]string{
			s.sql(before + " FROM stepkeep.records WHERE log = $1 AND " + after),
			s.sql(before + " FROM stepkeep.listings WHERE $1::bytea IS NOT NULL AND " + after),
		}
	}
	const forEachKey = "key = q.wanted) FROM unnest($2::bytea[]) WITH ORDINALITY AS q (wanted, n) ORDER BY n"
	return &statements{
		append:         s.sql("SELECT stepkeep.append" + parameters),
		appendTogether: s.sql("SELECT stepkeep.append_together" + parameters),
		// The conditions of extend are those of the SQL function append, or stricter.
		extend: s.sql(`WITH moved AS (
				UPDATE stepkeep.logs SET head = $3, lease_expiry = $5, leased = $5::bigint <> 0
				WHERE log = $1 AND head = $2 AND lease_expiry <= $4 AND reserved_by IS NULL
					AND set_config('synchronous_commit', current_setting('synchronous_commit'), true) <> 'off'
				RETURNING log)
			INSERT INTO stepkeep.records SELECT log, unnest($6::bytea[]), unnest($7::bytea[]) FROM moved
			ON CONFLICT (log, key) DO UPDATE SET value = excluded.value`),
		reserve: s.sql(`UPDATE stepkeep.logs SET reserved_by = $2, reserved_until = clock_timestamp() + $3
			WHERE log = $1 AND (reserved_by = $2 OR $3 > '0'::interval AND (reserved_by IS NULL OR reserved_until < clock_timestamp()))`),
		tip: s.sql("SELECT head, coalesce(lease_expiry, 0), NULL::bytea, " + primaryColumn +
			" FROM (SELECT) AS one LEFT JOIN stepkeep.logs ON log = $1"),
		// The LIMIT keeps this from being planned as a join, which walks a table that was once small.
		lookUp: s.sql(`SELECT l.head, coalesce(l.lease_expiry, 0),
			(SELECT value FROM stepkeep.records r WHERE r.log = q.log AND r.key = q.key),
			` + primaryColumn + `
			FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY AS q (log, key, n)
			LEFT JOIN LATERAL (SELECT head, lease_expiry FROM stepkeep.logs WHERE log = q.log LIMIT 1) l ON true ORDER BY n`),
		expired: s.sql("SELECT log FROM stepkeep.logs WHERE leased AND lease_expiry <= $1"),
		barrier: s.sql("SELECT " + startColumn + `, set_config('synchronous_commit', current_setting('synchronous_commit'), true) <> 'off'
			FROM setval('stepkeep.barrier', 1)`),
		// A transaction has an ID only once it has written, so one that wrote nothing leaves no receipt unless it is resent.
		witness: s.sql(`SELECT stepkeep.witness($1, $2, $3,
			CASE WHEN $5 AND ($6 OR pg_current_xact_id_if_assigned() IS NOT NULL) THEN $4::bigint END)`),
		newestReceipt: s.sql("SELECT " + startColumn + ", " + primaryColumn +
			`, coalesce(slot, 0), coalesce(committed, 0) FROM (SELECT) AS one
			LEFT JOIN (SELECT * FROM stepkeep.receipts WHERE slot <> ALL ($1) ORDER BY committed DESC LIMIT 1) AS newest ON true`),
		values: both("SELECT (SELECT value", forEachKey),
		has:    both("SELECT (SELECT ''::bytea", forEachKey),
		page:   both("SELECT key, value", "key >= $2 AND key < $3 ORDER BY key LIMIT $4"),
	}
}
