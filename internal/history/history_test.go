package history_test

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/history"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

func entry(id, outcome string, age time.Duration) *transport.HistoryEntry {
	return &transport.HistoryEntry{
		Transport: "a", MessageID: id, Type: "A", Attempt: 2, Worker: "web:7", TraceID: "t", Fields: map[string]string{"order": id},
		Timing: transport.Timing{FinishedAt: time.Now().Add(-age), Waited: time.Second, Took: 2 * time.Second},
		Ending: transport.Ending{Outcome: outcome, Target: "b", ErrorClass: "E", Error: "why"},
	}
}

func TestHistory(t *testing.T) {
	p, ctx := fixture.New(t, "transports: {a: {dsn: 'doctrine://default', history: {retention: 1h}}}"), t.Context()
	h := history.New(p.Main, slog.New(slog.DiscardHandler))
	h.Keep(p.Config.Transports...)
	of := func(id string) []transport.HistoryEntry {
		entries, err := history.Of(ctx, p.Main, []string{id}, time.Time{}, 10)
		fixture.Must(t, err)
		return entries
	}

	t.Run("an entry comes back whole", func(t *testing.T) {
		want := entry("1", "retried", 0)
		fixture.Must(t, h.Add(ctx, []*transport.HistoryEntry{want}))
		got := of("1")[0]
		got.FinishedAt = want.FinishedAt
		if !reflect.DeepEqual(got, *want) {
			t.Errorf("got %+v", got)
		}
	})

	resumed := func(id string) *transport.HistoryEntry {
		e := entry(id, "duplicate", 0)
		e.Resumed = true
		return e
	}
	long := strings.Repeat("long\x00", 1000)
	for name, c := range map[string]struct {
		entries []*transport.HistoryEntry
		want    []string
	}{
		"the newest comes first":                {[]*transport.HistoryEntry{entry("2", "retried", time.Minute), entry("2", "handled", 0)}, []string{"handled", "retried"}},
		"what is past its retention goes":       {[]*transport.HistoryEntry{entry("3", "retried", 2*time.Hour), entry("3", "failed", 0)}, []string{"failed"}},
		"a success that a crash hid is shown":   {[]*transport.HistoryEntry{resumed("4")}, []string{"handled"}},
		"one that is known is not shown twice":  {[]*transport.HistoryEntry{entry("5", "handled", time.Minute), resumed("5")}, []string{"duplicate", "handled"}},
		"text that no index could hold is kept": {[]*transport.HistoryEntry{entry(long, "handled", 0)}, []string{"handled"}},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Must(t, h.Add(ctx, c.entries))
			_, err := h.Prune(ctx)
			fixture.Must(t, err)
			var got []string
			for _, e := range of(c.entries[0].MessageID) {
				got = append(got, e.Outcome)
			}
			found, err := history.MessagesWith(ctx, p.Main, c.entries[0].Fields, time.Time{}, 10)
			if !slices.Equal(got, c.want) || len(found) != 1 {
				t.Errorf("got %v, and by its field %.50q and %v", got, found, err)
			}
		})
	}

	t.Run("a fault costs the entry and not the settlement", func(t *testing.T) {
		fixture.Must(t, p.Main.Exec(ctx, "DROP TABLE msgctl.history"))
		fixture.Must(t, p.Main.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "CREATE TABLE settled ()")
			fixture.Must(t, err)
			return h.Write(ctx, tx, []*transport.HistoryEntry{entry("6", "handled", 0)})
		}))
		fixture.Must(t, p.Main.Exec(ctx, "SELECT FROM settled"))
	})
}
