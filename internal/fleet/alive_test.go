package fleet_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/fleet"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

// Each case gives the times of the witness and of the other worker as seconds ago. Both have a time-out of a minute.
func TestWhoIsFoundDead(t *testing.T) {
	p, ctx := fixture.New(t, settings), t.Context()
	witness := fleet.Join(p.Main, transport.Member{ID: "witness", Transports: []string{"a"}, Timeout: time.Minute}, p.Config.Transports[:1], &noClaims{})
	other := fleet.Join(p.Main, transport.Member{ID: "other", Transports: []string{"b"}, Timeout: time.Minute}, p.Config.Transports[1:], &noClaims{})
	defer witness.Leave(ctx)
	defer other.Leave(ctx)
	beat := func(m *fleet.Membership) {
		_, err := m.Beat(ctx, transport.Heartbeat{})
		fixture.Must(t, err)
	}
	beat(witness)
	for _, c := range []struct {
		name                    string
		steady, seen, otherSeen int
		dead                    bool
	}{
		{"it has just been heard", 100, 1, 1, false},
		{"it has been silent for less than its time-out", 100, 1, 50, false},
		{"it has been silent for longer", 100, 1, 70, true},
		{"the witness has not been there for all of that", 50, 1, 70, false},
		{"an outage has just ended, or the clock has stepped forward", 700, 600, 600, false},
		{"the clock has just stepped back", -500, -600, -600, false},
		{"it has been silent since the clock stepped back", 70, 1, -600, true},
	} {
		beat(other) // which revives it
		fixture.Must(t, p.Main.Exec(ctx, `UPDATE msgctl.workers SET steady_since = now() - make_interval(secs => $1),
			seen_at = now() - make_interval(secs => CASE id WHEN 'witness' THEN $2::int ELSE $3::int END)`, c.steady, c.seen, c.otherSeen))
		beat(witness)
		var dead bool
		fixture.Must(t, p.Main.Read(ctx, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, "SELECT 'other' <> ALL("+fleet.LivingSQL+")").Scan(&dead)
		}))
		if dead != c.dead {
			t.Errorf("%s: dead is %v", c.name, dead)
		}
	}
}

func TestEpochIsAgreedOnlyOnceEveryWorkerOfAnOrderedQueueHasCheckedIt(t *testing.T) {
	p, ctx := fixture.New(t, "transports: {a: {dsn: 'doctrine://default?queue_name=a', key: k, ordered: true}}"), t.Context()
	claims := []*noClaims{{}, {}}
	var workers []*fleet.Membership
	for i, id := range []string{"first", "second"} {
		workers = append(workers, fleet.Join(p.Main, transport.Member{ID: id, Transports: []string{"a"}, Timeout: time.Minute}, p.Config.Transports, claims[i]))
		defer workers[i].Leave(ctx)
	}
	expect := func(when string, i int, reconcile, agreed bool) {
		t.Helper()
		claims[i].agreed = nil
		told, err := workers[i].Beat(ctx, transport.Heartbeat{})
		fixture.Must(t, err)
		if told.Reconcile != reconcile || (claims[i].agreed != nil) != agreed {
			t.Fatalf("%s: it is told %+v, and has agreed on %v", when, told, claims[i].agreed)
		}
	}
	reconcile := func(i int) {
		_, err := workers[i].Reconcile(ctx, func() {})
		fixture.Must(t, err)
	}
	letTimePass := func() {
		fixture.Must(t, p.Main.Exec(ctx, "UPDATE msgctl.workers SET wary_until = wary_until - interval '4 s'"))
	}
	expect("at first", 0, false, true)
	expect("at first", 1, false, true)
	fixture.Must(t, p.Main.Exec(ctx, "TRUNCATE messenger_messages"))
	expect("in a new epoch", 0, true, false)
	reconcile(0)
	letTimePass()
	expect("while the other has not checked", 0, false, false)
	expect("the other", 1, true, false)
	reconcile(1)
	expect("while unlisted workers may still come", 1, false, false)
	letTimePass()
	expect("in the end", 0, false, true)
}
