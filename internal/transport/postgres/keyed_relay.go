package postgres

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// relayChosenSQL leaves a row of $3 bytes or more to Claim, as relaySQL does.
const relayChosenSQL = `SELECT {message}, ctid FROM (` + lockChosenSQL + `) sized WHERE before + size < $3`

// Relay implements transport.Relayer, for ordered lines. Whoever has locked the first row of a line is the only one to send from it.
func (k *KeyedQueue) Relay(ctx, sending context.Context, limit transport.Limit, route transport.Route) (relayed []*transport.Message, more bool, err error) {
	var chosen lines
	if err = k.transactKeys(ctx, beginKeyedSQL+`SET LOCAL synchronous_commit = off;`+lockLinesSQL, func(ctx context.Context, tx pgx.Tx) (err error) {
		if chosen, err = k.choose(ctx, tx, limit, limit.Count); err == nil {
			_, err = k.advance(ctx, tx, chosen)
		}
		return err
	}); err != nil {
		return nil, false, err
	}
	sending, cancel := context.WithTimeout(sending, basePatience*3/4)
	defer cancel()
	var parts []*relayPart
	var before *relayPart
	for ids := range slices.Chunk(chosen.ids(limit.Count), relayPartSize) {
		if !before.waitForWriting() {
			break
		}
		p := &relayPart{ids: ids, before: before, writing: make(chan struct{}), ended: make(chan struct{})}
		parts, before = append(parts, p), p
		go func() {
			defer close(p.ended)
			p.err = k.transactKeys(ctx, beginKeyedSQL, func(ctx context.Context, tx pgx.Tx) error {
				if err := k.prepare(ctx, tx, p, chosen, limit.Bytes, route); err != nil || !p.before.waitForSuccess() {
					return err
				}
				close(p.writing)
				return k.write(ctx, sending, tx, p)
			})
		}()
	}
	more, allSent := slices.ContainsFunc(chosen, func(l *line) bool { return l.More }), true
	for _, p := range parts {
		if <-p.ended; p.err == nil {
			relayed = append(relayed, p.stored...)
		}
		more, allSent, err = more || !p.isWhole, allSent && len(p.stored) == p.locked, cmp.Or(err, p.err)
	}
	return relayed, more && allSent && len(relayed) > 0 && err == nil, err
}

const relayPartSize = 500

// relayPart is the next rows of some lines, and has a transaction of its own. It locks and decodes them while the part before it writes.
type relayPart struct {
	ids    []int64
	before *relayPart
	// writing is closed once the part before this one has succeeded. ended is closed once this part's transaction has ended.
	writing, ended chan struct{}

	locked   int
	runs     [][]*transport.Message // of each line, as far as there is no gap
	outbound []transport.Outbound   // for each run
	isWhole  bool                   // the runs have all the ids

	stored []*transport.Message
	err    error
}

// waitForWriting reports whether the part, if there is one, has begun to write all its messages.
func (p *relayPart) waitForWriting() bool {
	if p == nil {
		return true
	}
	select {
	case <-p.writing:
		return p.isWhole
	case <-p.ended:
		return p.waitForSuccess()
	}
}

// waitForSuccess reports whether all the messages of the part, if there is one, have been stored and deleted.
func (p *relayPart) waitForSuccess() bool {
	if p == nil {
		return true
	}
	<-p.ended
	return p.err == nil && len(p.stored) == len(p.ids)
}

// prepare locks the rows of a part, and finds out what to send. It counts the messages as taken from their lines.
func (k *KeyedQueue) prepare(ctx context.Context, tx pgx.Tx, p *relayPart, chosen lines, maxBytes int, route transport.Route) error {
	rows, _ := tx.Query(ctx, k.sql(k.unlessPaused(relayChosenSQL, "$2")), p.ids, k.settings.Name, maxBytes)
	locked, err := k.collectPlaced(ctx, tx, rows)
	if err != nil {
		return err
	}
	byID := make(map[int64]*transport.Message, len(locked))
	for _, m := range locked {
		byID[receiptOf(m).id] = m
	}
	left := len(p.ids)
	for _, l := range chosen {
		var run []*transport.Message
		for _, e := range l.choice.Take[l.taken:] {
			if byID[e.ID] == nil {
				break
			}
			run = append(run, byID[e.ID])
		}
		out := route.LeadingRun(run)
		if n := len(out.Messages); n > 0 {
			p.runs, p.outbound, l.taken, left = append(p.runs, run[:n]), append(p.outbound, out), l.taken+n, left-n
		}
	}
	p.locked, p.isWhole = len(locked), left == 0
	return nil
}

// write is deliver for runs that keep their order. It deletes the messages that are stored.
func (k *KeyedQueue) write(ctx, sending context.Context, tx pgx.Tx, p *relayPart) error {
	if err := k.insertLocal(ctx, tx, p.outbound); err != nil {
		return err
	}
	var sends sync.WaitGroup
	for i, out := range p.outbound {
		if !k.db.Has(out.To) {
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
	if _, err := tx.Exec(ctx, k.lines.sql(dropByIDSQL), ids); err != nil {
		return err
	}
	return k.delete(ctx, tx, gone)
}
