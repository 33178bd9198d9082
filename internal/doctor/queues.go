package doctor

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/schema"
	"msgctl/internal/stats"
	"msgctl/internal/transport"
	"msgctl/internal/transport/postgres"
)

// encodingSQL counts the rows that have a "type" header, or with $2 those that lack one. Inside a stamp the quotes are escaped.
const encodingSQL = `SELECT count(*) FROM %s WHERE queue_name = $1 AND (headers ~ '[{,]\s*"type"\s*:') <> $2`

func (e *exam) schema(ctx context.Context) {
	const remedy = "Run msgctl setup-transports."
	plans, err := schema.Plans(e.config, e.transports)
	e.ok(err)
	for _, plan := range plans {
		if db, err := e.set.DB(plan.Connection); e.ok(err) {
			problems, err := plan.Check(ctx, db)
			for _, text := range problems {
				e.find(remedy, "%s: %s", db.Database(), text)
			}
			e.ok(err)
		}
	}
	for _, t := range e.transports {
		if t.Broker == nil {
			e.noteTable(ctx, t)
			continue
		}
		b, err := e.set.Broker(t)
		if err == nil {
			err = cmp.Or(b.CheckSend(ctx), b.CheckReceive(ctx))
		}
		if errors.Is(err, transport.ErrUnreachable) {
			e.ok(err)
		} else if err != nil {
			e.find(remedy, "%v", err)
		}
	}
	if len(e.result.Findings) == 0 { // or a worker would only say the same again
		e.checkWorkers(ctx)
	}
}

func (e *exam) noteTable(ctx context.Context, t *config.Transport) {
	var shape *postgres.Shape
	db, err := e.set.Store(t.Queue.Connection)
	if err == nil {
		err = db.Read(ctx, func(tx pgx.Tx) (err error) {
			shape, err = postgres.ReadShape(ctx, tx, t.Queue.Table)
			return err
		})
	}
	e.unreached = cmp.Or(e.unreached, err)
	if !e.ok(err) || shape == nil || shape.CheckQueue() != nil {
		return
	}
	i := slices.IndexFunc(e.tables, func(other *table) bool { return other.db == db && other.name.Key() == t.Queue.Table.Key() })
	if i < 0 {
		i, e.tables = len(e.tables), append(e.tables, &table{db: db, name: t.Queue.Table})
	}
	e.tables[i].transports = append(e.tables[i].transports, t)
}

func (e *exam) clock(ctx context.Context) {
	for _, t := range e.tables {
		if warning, err := t.db.Queue(t.transports[0].Queue).ClockWarning(ctx, math.MaxInt); e.ok(err) && warning != "" {
			problem, remedy, _ := strings.Cut(warning, ": set")
			e.find("Set"+remedy+".", "%s", problem)
		}
	}
}

func (e *exam) encoding(ctx context.Context) {
	for _, table := range e.tables {
		for _, t := range table.transports {
			var n int64
			if (t.Serializer == "php" || t.Serializer == "json") && !t.Opaque && t.Name != config.FallbackFailureQueue &&
				e.ok(table.scan(ctx, encodingSQL, []any{t.Queue.Name, t.Serializer == "json"}, &n)) && n > 0 {
				e.find("Let only msgctl consume it until they are gone, and have their producer use that serializer.",
					"transport %q has the %s serializer, and %d of its rows have another encoding, which Symfony before 8.1 deletes",
					t.Name, t.Serializer, n)
			}
		}
	}
}

func (e *exam) listen(ctx context.Context) {
	for i, t := range e.tables {
		notifies := slices.ContainsFunc(t.transports, func(t *config.Transport) bool { return t.Queue.UseNotify })
		if !notifies || slices.ContainsFunc(e.tables[:i],
			func(other *table) bool { return other.db == t.db && other.transports[0].Queue.UseNotify }) {
			continue
		}
		if heard, err := t.db.Hears(ctx); e.ok(err) && !heard {
			e.find("Set listen_url to a direct connection, or use_notify to false.",
				"LISTEN hears nothing in %s, as behind a pooler, so new messages wait for the next poll", t.db.Database())
		}
	}
}

func (e *exam) failingWorkers(ctx context.Context) {
	f, err := fleet.Of(e.config, e.set, nil)
	if err != nil { // the check of the settings has reported it
		return
	}
	failures, _ := f.Failing(ctx, nil) // and that of the schema a missing table
	for _, failure := range failures {
		e.find("Mend that, and the worker starts again by itself.", "%s", failure)
	}
}

func (e *exam) undrained(ctx context.Context) {
	e.failingWorkers(ctx)
	var names []string
	for _, t := range e.transports {
		if t.Broker != nil || slices.ContainsFunc(e.tables, func(table *table) bool { return slices.Contains(table.transports, t) }) {
			names = append(names, t.Name)
		}
	}
	if len(names) == 0 {
		return
	} else if len(e.config.Transports) == 0 {
		names = nil
	}
	report, err := stats.Collect(ctx, e.config, e.set, names)
	if !e.ok(err) {
		return
	}
	for _, row := range report.Rows {
		if missed := row.MissedDeadline(); missed != "" {
			e.find("See what they wait for with msgctl show "+row.Name+". Add workers if that is their turn.", "%s", missed)
		}
		if row.Consumers != nil && row.Consumers.Breakers > 0 {
			e.find("See the error in the workers' log, and mend what their handlers need.", "the breaker of transport %q is open", row.Name)
		}
		if hold := row.Hold(); hold != "" {
			e.find("See why in the worker's log, and mend that. To go on without the message, set ordered: {on_failure: continue}.", "%s", hold)
		}
		if hang := row.Hang(); hang != "" {
			e.find("See what it is with msgctl workers -v. Give the transport a timeout, so that msgctl ends such a handler.", "%s", hang)
		}
		switch consumers := cmp.Or(row.Consumers, &transport.Consumers{}); {
		case !e.ok(row.Err):
		case row.Postponed > 0:
			e.find("See why in the workers' log or, for a table, with msgctl show "+row.Name+". Then mend what they wait for.",
				"an outage has postponed %d of the messages of %q, and the oldest has waited %v", row.Postponed, row.Name, row.Waited())
		case row.Role == stats.Failure || row.Waited() <= e.maxAge:
		case e.config.WaitingQueue(row.Name) != nil:
			name := e.config.WaitingQueue(row.Name).WaitsFor.Name
			e.find("Start msgctl consume "+name+", which sends them back. If it runs already, its log says why the broker does not take them.",
				"messages of %q wait in %q and are overdue by %v", name, row.Name, row.Waited())
		case consumers.Paused:
			e.find("Run msgctl resume for it.", "the %s %q is paused, and its oldest message has waited %v", row.Role, row.Name, row.Waited())
		case consumers.Workers == 0 && (row.InFlight == 0 || row.ClaimAge > e.maxAge): // an old claim may be a dead worker's
			e.find("Start msgctl consume for it.", "nobody drains the %s %q, whose oldest message has waited %v", row.Role, row.Name, row.Waited())
		}
	}
}

func (e *exam) unnamedQueue(ctx context.Context) {
	for _, t := range e.tables {
		var names []string
		if len(e.config.Transports) == 0 || !e.ok(t.scan(ctx, "SELECT ARRAY(SELECT DISTINCT queue_name::text FROM %s ORDER BY 1)", nil, &names)) {
			continue
		}
		for _, name := range names {
			base := strings.TrimSuffix(name, config.UndecodableSuffix)
			waits := slices.ContainsFunc(e.transports, func(other *config.Transport) bool {
				waiting := e.config.WaitingQueueOf(other)
				return waiting != nil && waiting.Queue.Name == name && waiting.Queue.Table.Key() == t.name.Key()
			})
			if !waits && !slices.ContainsFunc(t.transports, func(t *config.Transport) bool { return t.Queue.Name == base }) {
				e.find("Run msgctl move or msgctl remove with the queue's name, or add a transport for it.",
					"table %q has rows in the queue %q, which no transport names", string(t.name), name)
			}
		}
	}
}
