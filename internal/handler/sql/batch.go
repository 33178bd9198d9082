package sql

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
	"msgctl/internal/transport/postgres"
)

const (
	// pipelineSize statements go out at once, under one savepoint. Between two such rounds,
	// a batch that has outlasted batchPatience gives the rest of its messages back.
	pipelineSize  = 25
	batchPatience = 150 * time.Millisecond
)

// stage is how far a transaction has come.
type stage int

const (
	beginning stage = iota
	recording
	running
	settling
	committing
)

// batch is one transaction of the sql handler.
type batch struct {
	*Handler
	requests []*handler.Request
	results  []handler.Result
	stage    stage
	start    time.Time
	work     *pg.Work
	locked   *postgres.Locked    // nil unless acks
	acks     bool                // the messages are rows of this database
	first    map[inbox.Entry]int // the request that each new entry was taken for
}

func newBatch(h *Handler, requests []*handler.Request) *batch {
	return &batch{
		Handler: h, requests: requests, results: notStarted(len(requests)),
		acks: postgres.IsRowOf(h.db.DB, requests[0].Message), first: map[inbox.Entry]int{}, start: time.Now(),
	}
}

// run returns nil once the results hold. After an error nothing is committed, unless the commit's outcome is unknown.
func (b *batch) run(ctx context.Context) (err error) {
	for _, r := range b.requests {
		r.Began()
	}
	durable := !b.acks || b.requests[0].Message.Key != "" // the next message of its key relies on the delete
	b.work, err = b.db.BeginWork(ctx, pg.WorkOptions{IdleLimit: b.db.IdleLimit, ForUser: true, Durable: durable})
	defer b.end()
	if err != nil {
		return err
	}
	ours, err := b.fence(ctx)
	if err != nil {
		return err
	}
	b.stage = recording
	todo, err := b.record(ctx, ours)
	if err != nil {
		return err
	}
	if err := b.execute(ctx, todo); err != nil {
		return err
	}
	b.stage = settling
	if err := b.settle(ctx, ours); err != nil {
		return err
	}
	b.stage = committing
	if err := b.work.Commit(ctx); err != nil {
		return err
	}
	if b.acks {
		b.locked.Committed()
	}
	return nil
}

func (b *batch) end() {
	b.work.End()
	if b.locked != nil {
		b.locked.End()
	}
}

// fence returns the requests whose claims still hold. Nothing is written about the others.
func (b *batch) fence(ctx context.Context) (ours []int, err error) {
	var messages, lost []*transport.Message
	for _, r := range b.requests {
		messages = append(messages, r.Message)
	}
	if b.acks {
		b.locked, lost, err = postgres.Lock(ctx, b.work, messages)
	}
	for i, m := range messages {
		if !slices.Contains(lost, m) {
			ours = append(ours, i)
		}
	}
	return ours, err
}

// record takes the inbox entries, and returns the requests that are to run.
func (b *batch) record(ctx context.Context, ours []int) (todo []int, err error) {
	var entries []inbox.Entry
	for _, i := range ours {
		if e := b.requests[i].Entry; e.Inbox != nil {
			entries = append(entries, e)
		}
	}
	fresh, err := inbox.Record(ctx, b.work, entries)
	for _, i := range ours {
		e := b.requests[i].Entry
		_, twin := b.first[e]
		switch {
		case e.Inbox == nil:
			todo = append(todo, i)
		case !fresh[e]:
			b.results[i] = handler.Result{Verdict: handler.Ack, Duplicate: true}
		case !twin:
			b.first[e], todo = i, append(todo, i)
		}
	}
	return todo, err
}

// execute runs the statements in rounds. If a statement fails, its round is rolled back and run again without that statement.
func (b *batch) execute(ctx context.Context, todo []int) error {
	if len(todo) == 0 {
		return nil
	}
	tx, cleanSlate, err := b.work.ForUser(ctx, b.requests[0].Timeout)
	if err != nil {
		return err
	}
	b.stage = running
	conn, start := tx.Conn().PgConn(), time.Now()
	for len(todo) > 0 {
		round := todo[:min(len(todo), pipelineSize)]
		failed, err := b.pipeline(ctx, conn, round, cleanSlate)
		// Such an error may be about what an earlier message has left in the transaction, as a cursor.
		inherited := strings.HasPrefix(pg.SQLState(err), accessClass) && len(b.requests) > 1
		switch {
		case err == nil:
			for _, i := range round {
				b.results[i] = handler.Result{Verdict: handler.Ack}
			}
			todo = todo[len(round):]
		case failed < 0 || inherited || !isMessagesFault(err):
			return b.db.Explain(err)
		default:
			b.results[todo[failed]] = failure(err, b.requests[todo[failed]])
			todo = slices.Delete(todo, failed, failed+1)
			if _, err := tx.Exec(ctx, "ROLLBACK TO SAVEPOINT msgctl; RELEASE msgctl"); err != nil {
				return b.db.Explain(err)
			}
		}
		if time.Since(start) > batchPatience || b.opts.Taking.Err() != nil {
			break
		}
	}
	b.stage = settling
	return b.work.Reclaim(ctx)
}

// pipeline runs one round, and gives each message a clean slate. After an error it returns
// the index of the message that failed, or -1 if a statement of ours failed.
func (b *batch) pipeline(ctx context.Context, conn *pgconn.PgConn, round []int, cleanSlate []string) (failed int, err error) {
	var statements pgconn.Batch
	var owners []int // of each statement in the batch
	queue := func(owner int, sql string, values [][]byte, oids []uint32) {
		statements.ExecParams(sql, values, oids, nil, nil)
		owners = append(owners, owner)
	}
	queue(-1, "SAVEPOINT msgctl", nil, nil)
	for n, i := range round {
		queue(n, b.statement.sql, b.statement.values(b.requests[i]), b.statement.oids)
		if len(b.requests) == 1 { // its deferred triggers run under its own settings and time limit
			queue(n, "SET CONSTRAINTS ALL IMMEDIATE", nil, nil)
		}
		for _, sql := range cleanSlate {
			queue(-1, sql, nil, nil)
		}
	}

	results, done := conn.ExecBatch(ctx, &statements), 0
	for results.NextResult() {
		if _, err := results.ResultReader().Close(); err == nil {
			done++
		}
	}
	return append(owners, -1)[done], results.Close()
}

// settle erases the inbox entries of the messages that did not succeed, and deletes the rows of those that did.
func (b *batch) settle(ctx context.Context, ours []int) error {
	var undone []inbox.Entry
	var acked []*transport.Message
	for _, i := range ours {
		r := b.requests[i]
		switch first, taken := b.first[r.Entry]; {
		case !taken:
		case first == i && b.results[i].Verdict != handler.Ack:
			undone = append(undone, r.Entry)
		case first != i && b.results[first].Verdict == handler.Ack:
			b.results[i] = handler.Result{Verdict: handler.Ack, Duplicate: true}
		}
		if b.acks && b.results[i].Verdict == handler.Ack {
			b.results[i].Settled, acked = true, append(acked, r.Message)
			b.completeHistory(i)
		}
	}
	if len(undone) > 0 {
		if err := inbox.Erase(ctx, b.work, undone); err != nil {
			return err
		}
	}
	if len(acked) == 0 {
		return nil
	}
	return b.locked.Delete(ctx, acked)
}

// completeHistory fills in what could not be known of a message's entry before its statement had run.
func (b *batch) completeHistory(i int) {
	entry := b.requests[i].Message.History
	if entry == nil {
		return
	}
	entry.Outcome, entry.FinishedAt = transport.HandledOutcome, time.Now()
	entry.Took = time.Since(b.start) / time.Duration(len(b.requests))
	if b.results[i].Duplicate {
		entry.Outcome = transport.DuplicateOutcome
	}
}
