package sched

import (
	"testing"
	"time"
)

func TestPermitCountsFromNoEarlierThanItsHandlerBegan(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		elapsed time.Duration
		result  Result
		want    time.Duration
	}{
		"a quick handler":                        {2 * ms, Result{Took: ms}, 2 * ms},
		"a quick handler that was kept late":     {80 * ms, Result{Took: ms}, 80 * ms},
		"a new process in a slot that woke late": {200 * ms, Result{Took: 190 * ms, NewProcess: true}, 200 * ms},
		"a slow handler":                         {200 * ms, Result{Took: 200 * ms}, 50 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			s := New(Config{Sources: []Source{{Limited: true, Window: time.Second}}, Slots: Range{1, 1}, Sleep: time.Hour, Keepalive: time.Hour, PermitLease: time.Hour}, epoch)
			claim, j := s.Step(epoch, Begin{})[0].(Claim), &Job{}
			s.Step(epoch, Claimed{Claim: claim, Jobs: []*Job{j}, Lease: time.Hour, StartBy: epoch.Add(time.Hour)})
			c.result.Kind, c.result.Target = Handled, NoTarget
			s.Step(epoch.Add(c.elapsed), Finished{Jobs: []*Job{j}, Results: []Result{c.result}})
			if got := s.permitOf(j).StartedAt.Sub(epoch); got != c.want {
				t.Fatalf("it counts as started after %v, want %v", got, c.want)
			}
		})
	}
}
