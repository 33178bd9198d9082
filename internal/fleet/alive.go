package fleet

// This file has the one rule for who is alive. Each heartbeat applies it to the other workers, and writes down whom it
// finds dead. Recovery, permits and a schedule's turn then only read that verdict. A dead worker's next heartbeat revives it.

// aliveSQL is true of a row w of msgctl.workers that has not been found dead.
const aliveSQL = `w.dead_after IS DISTINCT FROM w.seen_at`

// LivingSQL gives the ids of the workers that are alive, as an array.
const LivingSQL = `ARRAY(SELECT id FROM msgctl.workers w WHERE ` + aliveSQL + `)`

// beatAgainSQL is what every heartbeat but the first sets in its row w. It restarts steady_since after a gap, whether the
// fault was the worker's or the database's. A step of the server's clock, in either direction, is such a gap too.
const beatAgainSQL = `seen_at = now(), concurrency = excluded.concurrency,
  steady_since = CASE WHEN now() BETWEEN w.seen_at AND w.seen_at + w.timeout / 3 THEN w.steady_since ELSE now() END`

// judgeSQL follows a heartbeat that has returned its row as "me". A worker is dead once it has been silent for a time-out,
// all of which my own heartbeats have witnessed. Otherwise an outage or a step of the clock would make every worker look dead.
//
// A worker that is silent and not yet dead gets the time as its steady_since. So a witness that
// has only just started can count the silence that an earlier one saw, and short-lived workers still find the dead.
const judgeSQL = `
silent AS (
  SELECT w.id, w.steady_since > greatest(w.seen_at, pg_postmaster_start_time()) AS noticed FROM msgctl.workers w, me
  WHERE w.id <> me.id AND ` + aliveSQL + ` AND w.seen_at NOT BETWEEN now() - w.timeout / 3 AND now() + interval '1 s'),
verdicts AS (
  SELECT w.id, w.seen_at, noticed OR w.seen_at > now() AS noted, greatest(CASE WHEN w.seen_at < now() THEN w.seen_at END,
      CASE WHEN noticed AND me.steady_since = me.started_at THEN least(me.steady_since, w.steady_since - w.timeout / 2)
      ELSE me.steady_since END) < now() - greatest(w.timeout, me.timeout) AS dead
  FROM silent JOIN msgctl.workers w USING (id), me),
judged AS (
  UPDATE msgctl.workers w SET dead_after = CASE WHEN dead THEN w.seen_at END,
    steady_since = CASE WHEN noted THEN w.steady_since ELSE now() END
  FROM (SELECT v.* FROM verdicts v JOIN msgctl.workers w USING (id, seen_at) WHERE dead OR NOT noted FOR UPDATE OF w SKIP LOCKED) v
  WHERE w.id = v.id RETURNING dead)`

// AbandonedSQL is true of a note c in msgctl.claims whose worker is dead, and has not written it since it woke up.
const AbandonedSQL = `c.worker <> ALL(` + LivingSQL + `) AND c.noted_at NOT BETWEEN now() - c.timeout AND now() + interval '1 s'`
