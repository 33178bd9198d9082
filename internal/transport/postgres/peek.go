package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// peekSQL gives the time until a row of the queue $1 will have waited for $3: 0 if one has, and NULL if none will within $2.
const peekSQL = `
(SELECT greatest(available_at, at) - at FROM {table}
  WHERE queue_name = $1 AND available_at <= (now() - $3::interval + $2::interval) AT TIME ZONE {zone} AND {unclaimed} AND {unpaused}
  ORDER BY {order} LIMIT 1)`

// idleQueues are those whose last claim found nothing. They belong to the one goroutine that claims.
type idleQueues struct {
	queues []*Queue
	round  int
	due    map[*Queue]*time.Duration // as seen in that round
}

func (idle *idleQueues) set(q *Queue, isIdle bool) {
	if idle.queues = slices.DeleteFunc(idle.queues, func(other *Queue) bool { return other == q }); isIdle {
		idle.queues = append(idle.queues, q)
	}
	delete(idle.due, q)
}

// peek looks at all the idle queues in one query, once in each round.
func (db *DB) peek(ctx context.Context, q *Queue, limit transport.Limit) (*time.Duration, error) {
	idle, queues := &db.idle, []*Queue{q}
	if due, seen := idle.due[q]; seen && limit.Round != 0 && limit.Round == idle.round {
		return due, nil
	} else if limit.Round != 0 {
		queues = idle.queues
	}
	var parts, names []string
	for i, q := range queues {
		part, err := q.ordered(ctx, peekSQL)
		if err != nil {
			return nil, err
		}
		// Before the macros, which may hold any text.
		part = strings.ReplaceAll(q.unlessPaused(part), "$1", fmt.Sprintf("($1::text[])[%d]", i+1))
		parts, names = append(parts, q.sql(part)), append(names, q.settings.Name)
	}
	var due []*time.Duration
	var batch pgx.Batch // one implicit transaction
	batch.Queue(pinPlansSQL)
	batch.Queue("SELECT ARRAY["+strings.Join(parts, ",")+q.sql("] FROM (SELECT (now() - $3::interval) AT TIME ZONE {zone} AS at) clock"), names, limit.Horizon, limit.MinAge).
		QueryRow(func(row pgx.Row) error { return row.Scan(&due) })
	err := db.patiently(ctx, 0, func(ctx context.Context) error { return q.explain(db.pool.SendBatch(ctx, &batch).Close()) })
	if err != nil {
		if len(queues) > 1 && !isOutage(err) { // it may be about another's table
			limit.Round = 0
			return db.peek(ctx, q, limit)
		}
		return nil, err
	}
	idle.round, idle.due = limit.Round, map[*Queue]*time.Duration{}
	for i, other := range queues {
		idle.due[other] = due[i]
	}
	return idle.due[q], nil
}
