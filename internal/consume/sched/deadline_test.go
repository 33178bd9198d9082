package sched

import (
	"math/rand/v2"
	"testing"
	"time"
)

// plainWorld has no fault, and no message but those of send.
func plainWorld(slots int, sources ...Source) *world {
	w := &world{random: rand.New(rand.NewPCG(1, 0)), now: epoch, tables: []*server{{}}}
	w.config = Config{Sources: sources, Slots: Range{slots, slots}, Sleep: time.Second, Keepalive: 5 * time.Second}
	for _, source := range sources {
		w.sources = append(w.sources, &simSource{Source: source, lease: time.Hour})
	}
	w.startWorker(false)
	return w
}

// send has messages arrive together, so long after the start.
func (w *world) send(source int, after time.Duration, count int, took time.Duration) (sent []*message) {
	for range count {
		sent = append(sent, &message{source: source, size: 500, readyAt: epoch.Add(after), took: took, target: NoTarget})
	}
	w.after(after, func() {
		w.sources[source].messages = append(w.sources[source].messages, sent...)
		w.step(Woken{source})
	})
	return sent
}

func latestStart(messages []*message) (latest time.Time) {
	for _, m := range messages {
		if m.startedAt.After(latest) {
			latest = m.startedAt
		}
	}
	return latest
}

func TestUrgentMessageWaitsForAFewHandlersAndNeverForALateBacklog(t *testing.T) {
	for _, slots := range []int{1, 2, 3, 8} {
		for _, took := range []time.Duration{5 * time.Millisecond, 60 * time.Millisecond, time.Second} {
			w := plainWorld(slots, Source{}, Source{MaxWait: 2 * time.Second})
			w.send(1, 0, slots*int(30*time.Second/took)/4, 4*took)
			sentAt := map[*message]time.Duration{}
			for at := 5 * time.Second; at < 25*time.Second; at += 5*took + 1300*time.Millisecond {
				sentAt[w.send(0, at, 1, took)[0]] = at
			}
			w.run()
			for m, at := range sentAt {
				if waited := m.startedAt.Sub(epoch) - at; waited > 2*4*took+2*batchTime {
					t.Fatalf("with %d slots and handlers of %v, an urgent message waited %v", slots, 4*took, waited)
				}
			}
		}
	}
}

func TestLateWorkGetsUpToHalfOfTheTimeBesideAnUrgentBacklog(t *testing.T) {
	const took = 100 * time.Millisecond
	for _, slots := range []int{1, 2, 3, 8} {
		w := plainWorld(slots, Source{}, Source{MaxWait: time.Second})
		urgent, late := w.send(0, 0, 300*slots, took), w.send(1, 0, 600*slots, took)
		w.run()
		end, ahead := latestStart(urgent), 0
		for _, m := range late {
			if m.startedAt.Before(end) {
				ahead++
			}
		}
		if share := float64(ahead) / float64(ahead+len(urgent)); share < 0.35 || share > 0.51 {
			t.Errorf("with %d slots, late work had %.2f of the time", slots, share)
		}
	}
}
