package fleet_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

const settings = "transports: {a: 'doctrine://default?queue_name=a', b: 'doctrine://default?queue_name=b'}"

// noClaims notes the epochs that it is told are agreed.
type noClaims struct{ agreed []string }

func (*noClaims) Tables() []string                       { return nil }
func (*noClaims) HoldsAny() bool                         { return false }
func (*noClaims) Recover(context.Context) (int, error)   { return 0, nil }
func (*noClaims) Reconcile(context.Context) (int, error) { return 0, nil }
func (*noClaims) HasStrayPermits() bool                  { return false }
func (c *noClaims) Agree(epochs []string)                { c.agreed = epochs }

func TestWhatAWorkerIsToldAndHowItIsListed(t *testing.T) {
	p, ctx := fixture.New(t, settings), t.Context()
	a, b := p.Config.Transports[:1], p.Config.Transports[1:]
	worker := fleet.Join(p.Main, transport.Member{ID: "w", Host: "web", PID: 7, Transports: []string{"a"}, Version: "1.0", Timeout: time.Minute}, a, &noClaims{})
	of := func(transports []*config.Transport) *fleet.Fleet {
		f, err := fleet.Of(p.Config, p, transports)
		fixture.Must(t, err)
		return f
	}
	for _, c := range []struct {
		name        string
		do          func()
		told, state string
	}{
		{"at first", func() {}, "{false false false []}", "running"},
		{"another transport is paused", func() { _, _ = fleet.Pause(ctx, p, b[0], 0, "", true) }, "{false false false []}", "running"},
		{"its own is paused", func() { _, _ = fleet.Pause(ctx, p, a[0], 0, "", true) }, "{false false false [a]}", "paused"},
		{"and resumed", func() { _, _ = fleet.Resume(ctx, p, a[0]) }, "{false false false []}", "running"},
		{"another's workers are stopped", func() { _, _ = of(b).Stop(ctx) }, "{false false false []}", "running"},
		{"all are stopped", func() { _, _ = of(nil).Stop(ctx) }, "{true false false []}", "stopping"},
	} {
		c.do()
		told, err := worker.Beat(ctx, transport.Heartbeat{Concurrency: 4, Rate: 2.5})
		fixture.Must(t, err)
		listed, err := of(a).List(ctx)
		fixture.Must(t, err)
		w := listed[0]
		if fmt.Sprint(told) != c.told || fmt.Sprintln(w.State, w.Host, w.PID, w.Concurrency, w.Rate, w.Version) != c.state+" web 7 4 2.5 1.0\n" {
			t.Errorf("%s: it is told %v, and listed as %+v", c.name, told, w)
		}
	}
	worker.Leave(ctx)
	if listed, err := of(nil).List(ctx); len(listed) > 0 || err != nil {
		t.Errorf("after it has left: got %+v and %v", listed, err)
	}
}

func TestWorkerNeedsTheCurrentSchema(t *testing.T) {
	p := fixture.New(t, settings)
	fixture.Must(t, fleet.Check(t.Context(), p.Main))
	for _, damage := range []string{"DROP TABLE msgctl.pauses", "DELETE FROM msgctl.schema_version WHERE version > 6", "DROP SCHEMA msgctl CASCADE"} {
		fixture.Must(t, p.Main.Exec(t.Context(), damage))
		if err := fleet.Check(t.Context(), p.Main); err == nil || !strings.Contains(err.Error(), "run msgctl setup-transports") {
			t.Errorf("after %s: got %v", damage, err)
		}
	}
}

func TestStoredKeysNeverChange(t *testing.T) {
	for dsn, want := range map[string]string{
		"doctrine://default": `"messenger_messages"/default`,
		"doctrine://default?table_name=jobs&queue_name=hi": `"jobs"/hi`,
		"redis://127.0.0.1/stream":                         "transport/a",
	} {
		if got := fleet.Key(fixture.Offline(t, "transports: {a: '"+dsn+"'}").Config.Transports[0]); got != want {
			t.Errorf("%s: got %q", dsn, got)
		}
	}
}
