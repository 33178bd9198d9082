package postgres

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// relayChosenSQL leaves a row of $3 bytes to Claim, as relaySQL does.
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
	ids := chosen.ids(limit.Count)
	if len(ids) == 0 {
		return nil, false, nil
	}
	err = k.transactKeys(ctx, beginKeyedSQL, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, k.sql(k.unlessPaused(relayChosenSQL, "$2")), ids, k.settings.Name, limit.Bytes)
		locked, err := k.collectPlaced(ctx, tx, rows)
		if err != nil {
			return err
		}
		if relayed, err = k.sendRuns(ctx, sending, tx, runsOf(chosen, locked), route); err != nil || len(relayed) == 0 {
			return err
		}
		gone, goneIDs := held{}, make([]int64, len(relayed))
		for i, m := range relayed {
			gone[receiptOf(m)], goneIDs[i] = receiptOf(m).ctid, receiptOf(m).id
		}
		if _, err := tx.Exec(ctx, k.lines.sql(dropByIDSQL), goneIDs); err != nil {
			return err
		}
		more = len(relayed) == len(locked) && (len(locked) < len(ids) || slices.ContainsFunc(chosen, func(l *line) bool { return l.More }))
		return k.delete(ctx, tx, gone)
	})
	if err != nil {
		return nil, false, err
	}
	return relayed, more, nil
}

// runsOf returns the messages of each line, as far as they were locked without a gap.
func runsOf(chosen lines, locked []*transport.Message) (runs [][]*transport.Message) {
	byID := make(map[int64]*transport.Message, len(locked))
	for _, m := range locked {
		byID[receiptOf(m).id] = m
	}
	for _, l := range chosen {
		var run []*transport.Message
		for _, e := range l.choice.Take {
			if byID[e.ID] == nil {
				break
			}
			run = append(run, byID[e.ID])
		}
		runs = append(runs, run)
	}
	return runs
}

// routePart is how many messages are written while the next ones are being decoded.
const routePart = 200

// sendRuns is deliver for runs that keep their order. It returns the messages that are stored.
func (k *KeyedQueue) sendRuns(ctx, sending context.Context, tx pgx.Tx, runs [][]*transport.Message, route transport.Route) (_ []*transport.Message, err error) {
	sending, cancel := context.WithTimeout(sending, basePatience*3/4)
	defer cancel()
	outbound, local := make([]transport.Outbound, len(runs)), make(chan transport.Outbound, 16)
	go func() {
		defer close(local)
		for i, run := range runs {
			out := &outbound[i]
			for part := range slices.Chunk(run, routePart) {
				next := route.LeadingRun(part)
				if out.To = cmp.Or(out.To, next.To); next.To != out.To {
					break
				}
				if out.Messages = append(out.Messages, next.Messages...); k.db.Has(out.To) {
					local <- next
				}
				if len(next.Messages) < len(part) {
					break
				}
			}
		}
	}()
	for out := range local {
		if err == nil {
			err = out.To.(*Queue).insert(ctx, tx, out.Messages)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := k.spareFlush(ctx, tx, outbound); err != nil {
		return nil, err
	}
	var sends sync.WaitGroup
	for i, out := range outbound {
		if runs[i] = runs[i][:len(out.Messages)]; out.To != nil && !k.db.Has(out.To) {
			sends.Go(func() {
				stored, _ := transport.SendInOrder(sending, out.To, out.Messages) // a claim will meet the error again, and act on it
				runs[i] = runs[i][:stored]
			})
		}
	}
	sends.Wait()
	return slices.Concat(runs...), nil
}
