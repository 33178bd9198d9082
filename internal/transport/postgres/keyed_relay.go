package postgres

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// relayChosenSQL locks those of the rows $1 that can be claimed, as far as they fit in $3 bytes. It leaves a larger row to Claim, as relaySQL does.
const relayChosenSQL = `
SELECT {message}, ctid FROM ONLY {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM (SELECT ctid, {running_size} AS total FROM (
    SELECT ctid, {size} AS size FROM ONLY {table} WHERE id = ANY($1) ORDER BY id) chosen) sized WHERE total < $3))
  AND ` + chosenIsReadySQL + ` AND {unpaused} FOR UPDATE SKIP LOCKED`

// Relay implements transport.Relayer, for ordered lines. Whoever has locked the first row of a line is the only one to send from it.
func (k *KeyedQueue) Relay(ctx, sending context.Context, limit transport.Limit, route transport.Route, done func([]*transport.Message)) (more bool, err error) {
	var chosen lines
	if err = k.transactKeys(ctx, beginKeyedSQL+`SET LOCAL synchronous_commit = off;`+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		if chosen, err = k.choose(ctx, tx, limit, limit.Count); err == nil {
			_, err = k.advance(ctx, tx, chosen)
		}
		return err
	}); err != nil {
		return false, err
	}
	sending, cancel := context.WithTimeout(sending, pg.Patience*3/4)
	defer cancel()
	left := chosen.ids(limit.Count)
	next := func() *relayPart {
		if len(left) == 0 {
			return nil
		}
		return k.beginPart(ctx, sending, slices.Clone(left[:min(len(left), relayPartSize)]), limit.Bytes)
	}
	// While one part is written, the next is decoded, and the one after that is locked.
	var writing, decoding *relayPart
	for locking := next(); locking != nil || writing != nil; writing = decoding {
		if decoding, locking = locking, nil; decoding != nil {
			if <-decoding.locked; len(decoding.messages) > 0 {
				left = slices.DeleteFunc(left, func(id int64) bool { return decoding.messages[id] != nil })
				locking = next()
			}
			decoding.prepare(chosen, route)
		}
		if writing != nil {
			if err = <-writing.ended; err == nil {
				done(writing.stored)
			}
			if n := len(writing.stored); err != nil || n == 0 || n < len(writing.messages) { // a claim will deal with the message that stays
				decoding.abandon()
				locking.abandon()
				return false, err
			}
			more = slices.ContainsFunc(chosen, func(l *line) bool { return l.More })
		}
		if decoding != nil {
			decoding.mayWrite <- true
		}
	}
	return more, nil
}

const relayPartSize = 1000

// relayPart is the next rows of some lines, and has a transaction of its own.
type relayPart struct {
	messages map[int64]*transport.Message // whose rows it has locked
	runs     [][]*transport.Message       // of each line, as far as there is no gap
	outbound []transport.Outbound         // for each run
	stored   []*transport.Message

	locked   chan struct{} // is closed once messages is set, or the transaction has failed
	mayWrite chan bool
	ended    chan error // gets the outcome of the transaction
}

// beginPart starts a transaction that locks some rows, and then waits to be told whether to write them.
func (k *KeyedQueue) beginPart(ctx, sending context.Context, ids []int64, maxBytes int) *relayPart {
	p := &relayPart{messages: make(map[int64]*transport.Message, len(ids)), locked: make(chan struct{}), mayWrite: make(chan bool, 1), ended: make(chan error, 1)}
	go func() {
		haveLocked := sync.OnceFunc(func() { close(p.locked) })
		defer haveLocked()
		p.ended <- k.transactKeys(ctx, beginKeyedSQL, func(ctx context.Context, tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, k.sql(relayChosenSQL), ids, k.settings.Name, maxBytes)
			messages, err := k.collectPlaced(ctx, tx, rows)
			if err != nil {
				return err
			}
			for _, m := range messages {
				p.messages[receiptOf(m).id] = m
			}
			if haveLocked(); !<-p.mayWrite {
				return nil
			}
			return k.write(ctx, sending, tx, p)
		})
	}()
	return p
}

// abandon ends the transaction of a part, if there is one, with nothing written.
func (p *relayPart) abandon() {
	if p != nil {
		p.mayWrite <- false
		<-p.ended
	}
}

// prepare finds out what to send. It counts the messages as taken from their lines.
func (p *relayPart) prepare(chosen lines, route transport.Route) {
	for _, l := range chosen {
		var run []*transport.Message
		for _, e := range l.choice.Take[l.taken:] {
			if p.messages[e.ID] == nil {
				break
			}
			run = append(run, p.messages[e.ID])
		}
		out := route.LeadingRun(run)
		if n := len(out.Messages); n > 0 {
			p.runs, p.outbound, l.taken = append(p.runs, run[:n]), append(p.outbound, out), l.taken+n
		}
	}
}

// write is deliver for runs that keep their order. It deletes the messages that are stored.
func (k *KeyedQueue) write(ctx, sending context.Context, tx pgx.Tx, p *relayPart) error {
	if err := k.insertLocal(ctx, tx, p.outbound); err != nil {
		return err
	}
	var sends sync.WaitGroup
	for i, out := range p.outbound {
		if !IsQueueOf(k.db.DB, out.To) {
			sends.Go(func() {
				stored, _ := transport.SendInOrder(sending, out.To, out.Messages) // a claim will meet the error again, and act on it
				p.runs[i] = p.runs[i][:stored]
			})
		}
	}
	sends.Wait()
	if p.stored = slices.Concat(p.runs...); len(p.stored) == 0 {
		return nil
	}
	gone, ids := make(held, len(p.stored)), make([]int64, len(p.stored))
	for i, m := range p.stored {
		gone[receiptOf(m)], ids[i] = receiptOf(m).ctid, receiptOf(m).id
	}
	batch := k.commitSettings(p.outbound)
	batch.Queue(k.lines.sql(dropByIDSQL), ids)
	return k.deleteAfter(ctx, tx, batch, gone)
}
