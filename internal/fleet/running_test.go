package fleet_test

import (
	"testing"
	"time"

	"msgctl/internal/fleet"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

// A reader adds the time since the heartbeat to the stored seconds. So beside a new heartbeat, old seconds would make a hang look shorter.
func TestHeartbeatAndWhatIsRunningChangeTogether(t *testing.T) {
	p, ctx := fixture.New(t, settings), t.Context()
	fixture.Must(t, p.Main.Exec(ctx, `CREATE FUNCTION torn() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'only one has changed'; END$$`))
	fixture.Must(t, p.Main.Exec(ctx, `CREATE TRIGGER torn BEFORE UPDATE ON msgctl.workers FOR EACH ROW
		WHEN ((OLD.seen_at = NEW.seen_at) <> (OLD.running IS NOT DISTINCT FROM NEW.running)) EXECUTE FUNCTION torn()`))
	worker := fleet.Join(p.Main, transport.Member{ID: "w", Host: "web", PID: 7, Transports: []string{"a", "b"}, Timeout: time.Minute}, p.Config.Transports, &noClaims{})
	defer worker.Leave(ctx)
	for _, running := range [][]transport.Running{
		{{Transport: "a", ID: "1", Type: `App\Order`, Seconds: 100}},
		{{Transport: "b", ID: "1", Seconds: 900}, {Transport: "a", ID: "2\x00", Type: "5 € 😀", Seconds: 200}},
		nil,
	} {
		_, err := worker.Beat(ctx, transport.Heartbeat{Running: running})
		fixture.Must(t, err)
		found, err := fleet.Running(ctx, p.Main, p.Config.Transports[0])
		fixture.Must(t, err)
		if len(found) != min(len(running), 1) {
			t.Fatalf("of %v, it finds %v", running, found)
		}
		for _, got := range found {
			want := running[len(running)-1]
			if got.ID != want.ID || got.Type != want.Type || got.PID != 7 || got.Seconds <= want.Seconds || got.Seconds > want.Seconds+60 {
				t.Errorf("of %v, it finds %v", running, got)
			}
		}
	}
}
