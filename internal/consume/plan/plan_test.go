package plan

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"msgctl/internal/handler/kinds"
	"msgctl/internal/testenv/fixture"
)

// planFor plans a worker for the transport "a", beside which there are "b" and "failed". Each string adds settings to one of them.
func planFor(t *testing.T, name, a, b, failed string) (*Plan, error) {
	p := fixture.Offline(t, fmt.Sprintf(`
failure_transport: failed
transports:
  a: {dsn: 'doctrine://default?queue_name=a', %s}
  b: {dsn: 'doctrine://default?queue_name=b', %s}
  failed: {dsn: 'doctrine://default?queue_name=failed', %s}`, a, b, failed))
	var options kinds.Options
	options.Log = slog.New(slog.DiscardHandler)
	plan, err := New(p.Config, p, []Input{{Transport: p.Config.Configured(name)}}, options)
	if err != nil {
		return nil, err
	}
	return plan, plan.RequireHandlers()
}

func TestWhatIsDoneWithATransportsMessages(t *testing.T) {
	type route struct {
		handled, sole bool
		batchSize     int
		pools         int
		forwardsTo    string
	}
	for name, c := range map[string]struct {
		a, b string
		want route
	}{
		"a command takes one at a time":    {"handler: {exec: cat}", "", route{true, true, 1, 0, ""}},
		"a worker has a pool":              {"handler: {worker: cat}", "", route{true, true, 1, 1, ""}},
		"a statement takes a batch":        {"handler: {sql: SELECT 1}", "", route{true, true, 500, 0, ""}},
		"it records an inbox itself":       {"handler: {sql: SELECT 1}, inbox: true", "", route{true, true, 500, 0, ""}},
		"a relay needs no handler":         {"relay_to: b", "", route{false, false, 1, 0, "b"}},
		"nor does an outbox":               {"", "outbox: a", route{false, false, 1, 0, "b"}},
		"an outbox may have a handler too": {"handler: {sql: SELECT 1}", "outbox: a", route{true, false, 1, 0, "b"}},
	} {
		plan, err := planFor(t, "a", c.a, c.b, "")
		fixture.Must(t, err)
		s := plan.Sources[0]
		got := route{s.Route.Handler != nil, s.SoleHandler() != nil, s.BatchSize(), len(plan.Pools()), ""}
		if s.Route.RelayTo != nil || s.Route.Targets["b"] != nil {
			got.forwardsTo = "b"
		}
		if got != c.want || s.Self.Name != "a" || s.Failure.Name != "failed" || s.Aside.Queue.Name != "failed.undecodable" {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestFailedMessageRunsWithTheHandlerOfItsOrigin(t *testing.T) {
	plan, err := planFor(t, "failed", "handler: {sql: SELECT 1}", "", "handler: {exec: cat}")
	fixture.Must(t, err)
	s := plan.Sources[0]
	if s.Origins["a"].DB == nil || s.Origins["b"].Handler != s.Route.Handler || s.SoleHandler() != nil {
		t.Fatalf("got %+v and %+v", s.Origins["a"], s.Origins["b"])
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	const json, php = "serializer: messenger.transport.symfony_serializer", "serializer: messenger.transport.native_php_serializer"
	for want, c := range map[string]struct{ a, b, failed string }{
		`transport "a" has no handler`:          {},
		`"no-such-program" is not found`:        {a: "handler: {exec: no-such-program}"},
		`not an HTTP URL`:                       {a: "handler: {http: example.com}"},
		`the statement cannot be a handler`:     {a: "handler: {sql: COMMIT}"},
		`give both the same connection`:         {a: "handler: {sql: {statement: SELECT 1, connection: other}}, inbox: true"},
		`"a" uses the json serializer and "b"`:  {a: "relay_to: b, " + json, b: php, failed: json},
		`json serializer and "failed" uses php`: {a: "handler: {exec: cat}, " + json, failed: php},
	} {
		if _, err := planFor(t, "a", c.a, c.b, c.failed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
