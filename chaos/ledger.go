package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
)

// account is the end state. Apart from the check of the history, it rests on nothing that msgctl says
// or keeps: the orders table, a trigger's record of every insert, and the handlers' own file.
type account struct {
	committed, rolledBack int
	handled, failed       int
	tolerated
	inboxAccount
	// Of the ordered messages. A step that was skipped or taken twice is out of order too.
	steps, keys, outOfOrder int
	// Of the handled messages of the first server's tables.
	recorded, wronglyRecorded int
	violations
}

// tolerated counts what the promises allow.
type tolerated struct {
	// These are allowed by at-least-once delivery.
	repeated, doubledAcross int
	// failedByCrashes counts sound messages that were alone in hand at too many deaths. They are kept.
	failedByCrashes int
	charged         int // sound messages that were charged an attempt
	recovered       int // claims of dead workers, as the log has it
}

// violations counts what they do not.
type violations struct {
	lost, phantom, doubled, changedID, wronglyAcked, misrouted, wronglyFailed int
	lostOrders                                                                []string // the first few, each with its target
}

// inboxAccount counts the effects of messages.
type inboxAccount struct {
	// Of the messages that pass an inbox.
	effects, missingEffects, extraEffects int
}

func (a *account) String() string {
	return fmt.Sprintf(`%7d  committed, and %d more rolled back
%7d  handled
%7d  in the failure transport, %d of them only through crashes
%7d  repeated handlings
%7d  duplicates of moves into a table from another server
%7d  messages charged an attempt for a death
%7d  claims of dead workers released
%7d  effects behind the inbox, with %d missing and %d too many
%7d  ordered effects for %d keys, with %d out of order
%7d  in the history as handled, with %d missing or too many
%7d  lost
%7d  from a transaction that was rolled back
%7d  doubled by a move within one database
%7d  whose message id changed
%7d  gone although their handler always fails
%7d  in the wrong queue
%7d  failed for another reason than their handler or a death`,
		a.committed, a.rolledBack, a.handled, a.failed, a.failedByCrashes, a.repeated, a.doubledAcross, a.charged, a.recovered,
		a.effects, a.missingEffects, a.extraEffects, a.steps, a.keys, a.outOfOrder, a.recorded, a.wronglyRecorded,
		a.lost, a.phantom, a.doubled, a.changedID, a.wronglyAcked, a.misrouted, a.wronglyFailed)
}

var (
	errLost     = errors.New("messages were lost")
	errOrder    = errors.New("the effects of a key were out of order")
	errRepeated = errors.New("an effect behind the inbox was repeated")
)

// effectsSQL counts the points and shipments that were made, that are owed and not among the failures, and that are too many.
const effectsSQL = `
WITH owed AS (SELECT 'points', n FROM orders WHERE n % 5 = 0 UNION ALL SELECT 'n', n FROM orders WHERE n / 5 % 5 = 4 AND n % 997 <> 0),
  made AS (SELECT 'points', n FROM points UNION ALL SELECT 'n', n FROM shipments),
  kept AS (SELECT key, value::int FROM messenger_messages, json_each_text(body::json) WHERE headers LIKE '%WorkerDied%')
SELECT ARRAY[(SELECT count(*) FROM made), (SELECT count(*) FROM (TABLE owed EXCEPT TABLE made EXCEPT TABLE kept) missing),
  (SELECT count(*) FROM (TABLE made EXCEPT ALL TABLE owed) extra)]`

// recordedSQL counts the messages that are owed one handled entry, and those that have another number of them.
const recordedSQL = `
WITH owed AS (SELECT n FROM orders WHERE n / 5 % 5 IN (0, 4) EXCEPT SELECT (body::json->>'n')::int FROM messenger_messages),
  made AS (SELECT (fields->>'n')::int AS n, count(*) FROM msgctl.history
    WHERE outcome = 'handled' AND transport IN ('near', 'app') GROUP BY 1)
SELECT ARRAY[count(owed.n) + (SELECT count(*) FROM steps), count(*) FILTER (WHERE owed.n IS NULL OR made.count IS DISTINCT FROM 1)
  + abs((SELECT count(*) FROM msgctl.history WHERE outcome = 'handled' AND transport = 'steps') - (SELECT count(*) FROM steps))]
FROM owed FULL JOIN made USING (n)`

const stepsSQL = `
SELECT ARRAY[count(*), count(DISTINCT account), count(*) FILTER (WHERE step <> before + 1)]
FROM (SELECT *, lag(step, 1, 0) OVER (PARTITION BY account ORDER BY id) AS before FROM steps) taken`

func (a *account) verdict(faults int) error {
	switch {
	case a.lost+a.wronglyAcked+a.missingEffects > 0:
		return fmt.Errorf("%w: %v", errLost, a.lostOrders)
	case a.extraEffects > 0:
		return errRepeated
	case a.outOfOrder > 0:
		return errOrder
	case a.wronglyRecorded > 0:
		return errors.New("a handled message has other than one handled entry in the history")
	case a.phantom+a.doubled+a.changedID+a.misrouted > 0:
		return errors.New("messages were invented, doubled, changed or misrouted")
	case a.wronglyFailed > 0 || a.charged+a.failedByCrashes > faults: // one death is blamed on one message at most
		return errors.New("retries were spent on faults")
	case a.handled == 0 || a.effects == 0 || a.steps == 0 || a.rolledBack == 0 || faults >= 100 && a.recovered == 0:
		return errors.New("the run did not do its work")
	}
	return nil
}

// These match app/producer.php and app/handler.php.
func targetOf(order int) string  { return []string{"near", "far", "amqp", "redis", "app"}[order/5%5] }
func failsOnce(order int) bool   { return order%101 == 0 }
func alwaysFails(order int) bool { return order%997 == 0 }

func (w *world) account(ctx context.Context) (*account, error) {
	type arrival struct {
		Queue        string
		Order, Times int
	}
	const arrivalsSQL = "SELECT queue_name, n, count(*) FROM arrivals GROUP BY 1, 2"
	near, far := w.sites[0], w.sites[1]
	orders, err1 := query(ctx, near, pgx.RowTo[int], "SELECT n FROM orders")
	undone, err2 := query(ctx, near, pgx.RowTo[int], "SELECT count(*) * 25 FROM rollbacks")
	type failure struct {
		Order int
		Died  bool
	}
	failures, err3 := query(ctx, near, pgx.RowToStructByPos[failure],
		"SELECT (body::json->>'n')::int, "+
			"headers LIKE '%WorkerDied%' FROM messenger_messages WHERE queue_name LIKE 'failed%' AND body::jsonb ? 'n'")
	nearArrivals, err4 := query(ctx, near, pgx.RowToStructByPos[arrival], arrivalsSQL)
	farArrivals, err5 := query(ctx, far, pgx.RowToStructByPos[arrival], arrivalsSQL)
	ledger, err6 := os.ReadFile(w.path("ledger"))
	log, err7 := os.ReadFile(w.path("log"))
	effects, err8 := query(ctx, near, pgx.RowTo[[]int], effectsSQL)
	steps, err9 := query(ctx, near, pgx.RowTo[[]int], stepsSQL)
	recorded, err10 := query(ctx, near, pgx.RowTo[[]int], recordedSQL)
	if err := errors.Join(err1, err2, err3, err4, err5, err6, err7, err8, err9, err10); err != nil {
		return nil, err
	}

	a := &account{committed: len(orders), rolledBack: undone[0]}
	a.inboxAccount = inboxAccount{effects: effects[0][0], missingEffects: effects[0][1], extraEffects: effects[0][2]}
	a.steps, a.keys, a.outOfOrder = steps[0][0], steps[0][1], steps[0][2]
	a.recorded, a.wronglyRecorded = recorded[0][0], recorded[0][1]
	seen := map[int]bool{}
	for _, r := range append(nearArrivals, farArrivals...) {
		// Most orders go to another server, and their failures come back from it.
		seen[r.Order] = true
		if targetOf(r.Order) != "near" && targetOf(r.Order) != "app" && r.Queue != "outbox" {
			a.doubledAcross += r.Times - 1
		} else {
			a.doubled += r.Times - 1
		}
	}
	ids, acks, charged := map[int]string{}, map[int]int{}, map[int]bool{}
	for line := range bytes.Lines(ledger) {
		var order, attempt int
		var id, transport, result string
		if _, err := fmt.Sscan(string(line), &order, &id, &attempt, &transport, &result); err != nil {
			return nil, fmt.Errorf("ledger line %q: %w", line, err)
		}
		if transport != targetOf(order) {
			a.misrouted++
		}
		if !alwaysFails(order) && (attempt > 2 || attempt == 2 && !failsOnce(order)) {
			charged[order] = true
		}
		if ids[order] != "" && ids[order] != id {
			a.changedID++
		}
		ids[order], seen[order] = id, true
		if result == "ack" {
			acks[order]++
		}
	}
	kept := map[int]bool{}
	for _, f := range failures {
		kept[f.Order] = true
		if !f.Died && !alwaysFails(f.Order) {
			a.wronglyFailed++
		}
	}
	a.charged = len(charged)
	for _, order := range orders {
		delete(seen, order)
		a.count(order, acks[order], kept[order])
	}
	a.phantom = len(seen)
	for line := range bytes.Lines(log) {
		var n int
		if _, rest, found := bytes.Cut(line, []byte(`dead worker" messages=`)); found {
			_, _ = fmt.Sscan(string(rest), &n)
		}
		a.recovered += n
	}
	return a, nil
}

func (a *account) count(order, acks int, kept bool) {
	a.repeated += max(acks-1, 0)
	switch {
	case acks > 0:
		a.handled++
	case kept && alwaysFails(order):
		a.failed++
	case kept:
		a.failed++
		a.failedByCrashes++
	case alwaysFails(order):
		a.wronglyAcked++
	default:
		a.lost++
		if a.lost <= 50 {
			a.lostOrders = append(a.lostOrders, fmt.Sprintf("%d (%s)", order, targetOf(order)))
		}
	}
}
