package sched

import (
	"testing"
	"time"
)

func TestClaimUnderWayDoesNotOvertakeMessagesThatGoBack(t *testing.T) {
	s := New(Config{Sources: []Source{{}}, Slots: Range{1, 1}, Sleep: time.Second, Keepalive: time.Minute}, epoch)
	now, numbered := epoch, 0
	var claim *Claim
	var start *Start
	var settles []Settle
	step := func(after time.Duration, event Event) {
		now = now.Add(after)
		for _, command := range s.Step(now, event) {
			switch c := command.(type) {
			case Claim:
				claim = &c
			case Start:
				start = &c
			case Settle:
				settles = append(settles, c)
			}
		}
	}
	answerClaim := func() {
		answer := Claimed{Claim: *claim, Lease: time.Hour}
		for range claim.Count {
			numbered++
			answer.Jobs = append(answer.Jobs, &Job{Data: numbered})
		}
		claim = nil
		step(0, answer)
	}
	finish := func() {
		answer := Finished{Jobs: start.Jobs, Results: []Result{{Kind: Handled, Target: NoTarget, Took: time.Microsecond}}}
		start = nil
		step(time.Microsecond, answer)
	}

	// Fast messages run until a claim is made ahead, while others still wait for the slot.
	for step(0, Begin{}); claim == nil || len(s.queue) == 0; {
		switch {
		case len(settles) > 0:
			written := settles[0]
			settles = settles[1:]
			step(0, Settled{Settle: written})
		case claim != nil:
			answerClaim()
		default:
			finish()
		}
	}
	first := s.queue[0].Data
	step(staleTime, Tick{})
	answerClaim()
	finish()
	if start != nil {
		t.Fatalf("message %v starts while message %v is on its way back", start.Jobs[0].Data, first)
	}
}
