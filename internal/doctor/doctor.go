// Package doctor looks for what loses, delays or repeats messages, and names the remedy. It writes nothing.
package doctor

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/consume/plan"
	"msgctl/internal/transport/connect"
	"msgctl/internal/transport/postgres"
)

// Finding is one problem.
type Finding struct {
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Result is what one check found.
type Result struct {
	Check    string
	Findings []Finding
	Advice   string // what could be better, although nothing is wrong
	Err      error  // why it could not be done in full
}

// exam is the state of one run.
type exam struct {
	config *config.Config
	set    *connect.Set
	maxAge time.Duration
	// transports are the transports whose settings can be used, and tables are the queue tables of theirs that exist.
	transports []*config.Transport
	tables     []*table
	plans      []*plan.Plan // of a worker for each transport
	unreached  error        // why some tables could not be looked up, so that the later checks miss them
	result     *Result
}

type table struct {
	db         *postgres.Store
	name       config.Table
	transports []*config.Transport
}

// check has a name that is part of the public output.
type check struct {
	name string
	run  func(*exam, context.Context)
}

// checksOfSettings run first, in this order. The first two collect the transports and the tables that all others look at.
var checksOfSettings = []check{
	{"settings", (*exam).settings}, {"schema", (*exam).schema},
	{"failure-transport", (*exam).failureTransport}, {"outbox-connection", (*exam).outboxConnection},
	{"inbox-retention", (*exam).inboxRetention}, {"bridge", (*exam).bridge}, {"application", (*exam).application},
}

// checksOfTables are incomplete if some table could not be looked up.
var checksOfTables = []check{
	{"index", (*exam).index}, {"clock", (*exam).clock}, {"encoding", (*exam).encoding}, {"keys", (*exam).keys},
	{"listen", (*exam).listen}, {"undrained", (*exam).undrained}, {"unnamed-queue", (*exam).unnamedQueue},
	{"dead-rows", (*exam).deadRows}, {"old-transaction", (*exam).oldTransaction},
}

// Run yields each check's result as it comes. maxAge is how long a message may wait with nobody at work, and a transaction may stay open.
func Run(ctx context.Context, cfg *config.Config, set *connect.Set, maxAge time.Duration) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		e := &exam{config: cfg, set: set, maxAge: maxAge}
		for i, check := range slices.Concat(checksOfSettings, checksOfTables) {
			e.result = &Result{Check: check.name}
			if i >= len(checksOfSettings) {
				e.result.Err = e.unreached
			}
			check.run(e, ctx)
			if !yield(*e.result) {
				return
			}
		}
	}
}

func (e *exam) find(remedy, format string, args ...any) {
	if f := (Finding{fmt.Sprintf(format, args...), remedy}); !slices.Contains(e.result.Findings, f) {
		e.result.Findings = append(e.result.Findings, f)
	}
}

// ok notes an error, and reports whether there was none.
func (e *exam) ok(err error) bool {
	if e.result.Err == nil {
		e.result.Err = err
	}
	return err == nil
}
