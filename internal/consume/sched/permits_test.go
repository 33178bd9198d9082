package sched

import (
	"testing"
	"time"
)

func TestPermitCountsFromNoEarlierThanItsHandlerBegan(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		began, ended, want time.Duration
	}{
		"a quick handler":                    {0, 2 * ms, 2 * ms},
		"a quick handler that was kept late": {0, 80 * ms, 80 * ms},
		"a slow handler":                     {0, 200 * ms, 50 * ms},
		"a process that was slow to read":    {900 * ms, 2000 * ms, 950 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			s := New(Config{Sources: []Source{{Limited: true, Window: time.Second}}, Slots: Range{1, 1}, Sleep: time.Hour, Keepalive: time.Hour}, epoch)
			claim, j := s.Step(epoch, Begin{})[0].(Claim), &Job{}
			s.Step(epoch, Claimed{Claim: claim, Jobs: []*Job{j}, Lease: time.Hour, StartBy: epoch.Add(time.Hour)})
			s.Step(epoch.Add(c.began), Began{j})
			s.Step(epoch.Add(c.ended), Finished{Jobs: []*Job{j}, Results: []Result{{Kind: Handled, Target: NoTarget}}})
			if got := s.permitOf(j).StartedAt.Sub(epoch); got != c.want {
				t.Fatalf("it counts as started after %v, want %v", got, c.want)
			}
		})
	}
}
