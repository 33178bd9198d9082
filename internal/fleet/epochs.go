package fleet

import (
	"context"
	"slices"
	"sync"

	"msgctl/internal/config"
	"msgctl/internal/pg"
)

// OwnTable stands for the database as a whole, among the tables whose epochs a worker watches.
const OwnTable = "msgctl.workers"

// After a failover or a restore, the database may lack the claims and the permits of messages that are still running. So each worker
// checks what it holds whenever an epoch changes, and then lists the new epochs in its row. Transports with
// an order or a limit give out nothing in an epoch until all their living workers have done so.

// epochsSQL gives the epochs of the tables $10.
var epochsSQL = `SELECT ARRAY(SELECT ` + pg.EpochSQL("name") + ` FROM unnest($10::text[]) name)::varchar[] AS epochs`

// A copy may be older than some workers, so a worker that has seen an epoch end gives those time to list themselves. That takes
// a few heartbeats. If the copy lacks this very worker, it gives them a whole time-out. $11 has the epochs that it has checked.
//
// A worker whose first heartbeat goes to the copy waits only for the workers that the copy lists. A copy that lists none looks
// like a database whose workers have all left. An order or a limit can then be broken until the next heartbeat of the others.
const (
	firstWarySQL = `CASE WHEN $11::varchar[] IS NOT NULL THEN now() + $7::interval END`
	waryAgainSQL = `CASE WHEN excluded.epochs = (TABLE current) THEN w.wary_until
  ELSE greatest(least(coalesce(w.wary_until, now()), now() + w.timeout), now() + least(w.timeout / 5, interval '3 s')) END`
)

// agreedSQL is true once this worker and all the others of the queues $12, whose tables are $13, have checked the current epochs.
var agreedSQL = `NOT EXISTS (
  SELECT FROM (TABLE me UNION ALL SELECT * FROM msgctl.workers WHERE id <> $1) w, unnest($12::text[], $13::text[]) guarded(queue, name)
  WHERE (w.id = $1 OR guarded.queue = ANY(w.queues) AND ` + aliveSQL + `)
    AND (` + pg.EpochSQL("guarded.name") + ` <> ALL(w.epochs) OR now() BETWEEN w.wary_until - w.timeout AND w.wary_until))`

// epochs is what a worker knows of the epochs of its tables in one database.
type epochs struct {
	tables []string
	// The queues that have an order or a limit, and the table of each.
	guardedQueues, guardedTables []string

	mu              sync.Mutex
	seen, confirmed []string // both nil before the first heartbeat
	// doubts counts the signs that the database may not show what the worker holds, and resolved those that have been looked into.
	doubts, resolved int
}

func (e *epochs) watch(transports []*config.Transport) {
	e.tables = []string{OwnTable}
	// The worker itself has to wait even if it takes permits only for failed messages.
	e.guardedQueues, e.guardedTables = []string{""}, []string{OwnTable}
	for _, t := range transports {
		table := OwnTable
		if t.Kind == config.Doctrine {
			table = t.Queue.Table.SQL()
		}
		if !slices.Contains(e.tables, table) {
			e.tables = append(e.tables, table)
		}
		if t.Ordered || t.Limited() {
			e.guardedQueues = append(e.guardedQueues, Key(t))
			e.guardedTables = append(e.guardedTables, table)
		}
	}
}

func (e *epochs) checked() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.confirmed
}

func (e *epochs) doubt() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.doubts++
}

// see takes in the answer to a heartbeat, and reports whether the worker has to check what it holds.
func (e *epochs) see(current []string, wasDead bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.seen == nil {
		e.confirmed = current
	} else if wasDead || !slices.Equal(current, e.seen) {
		e.doubts++
	}
	e.seen = current
	return e.resolved < e.doubts
}

// Reconcile implements transport.Membership.
func (m *Membership) Reconcile(ctx context.Context, confirmClaims func()) (released int, err error) {
	e := &m.epochs
	e.mu.Lock()
	seen, doubts := e.seen, e.doubts
	e.mu.Unlock()
	confirmClaims()
	released, err = m.claims.Reconcile(ctx)
	if err != nil {
		return released, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.confirmed, e.resolved = seen, doubts
	return released, nil
}
