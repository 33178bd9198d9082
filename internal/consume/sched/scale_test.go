package sched

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// runPolicy runs the policy on a queue whose messages take one tick each, and
// returns the slots and the backlog after each tick.
func runPolicy(limits Range, weight float64, span time.Duration, arrivals func(now time.Duration) int) (slots, backlog []int) {
	state, waiting := scale{slots: limits.Min}, 0
	for now := time.Duration(0); now < span; now += ScaleInterval {
		waiting += arrivals(now)
		busy := min(waiting, state.slots)
		waiting -= busy
		state = state.next(limits, demand{busy: busy, ready: waiting, load: weight * float64(waiting)}, ScaleInterval)
		slots, backlog = append(slots, state.slots), append(backlog, waiting)
	}
	return slots, backlog
}

func ticks(d time.Duration) int { return int(d / ScaleInterval) }

func shrinks(slots []int) (n int) {
	for i := 1; i < len(slots); i++ {
		if slots[i] < slots[i-1] {
			n++
		}
	}
	return n
}

func burst(n int) func(time.Duration) int {
	return func(now time.Duration) int {
		if now == 0 {
			return n
		}
		return 0
	}
}

func TestBurstScalesUpAtOnceAndDownLate(t *testing.T) {
	slots, backlog := runPolicy(Range{2, 16}, 1, 2*time.Minute, burst(500))
	drained := slices.Index(backlog, 0)
	if slots[0] != 16 || slots[drained+ticks(shrinkDelay)-2] != 16 || slots[len(slots)-1] != 2 {
		t.Fatalf("slots: %v", slots)
	}
}

func TestWeightDecidesHowFastSlotsAreAdded(t *testing.T) {
	for weight, want := range map[float64]int{0: 1, 0.1: 2, 1: 3, 5: 11, 1200: 21} {
		if slots, _ := runPolicy(Range{1, 64}, weight, time.Second, burst(21)); slots[0] != want {
			t.Errorf("weight %v: %d slots, want %d", weight, slots[0], want)
		}
	}
}

func TestWaveringLoadDoesNotFlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	wave := func(mean, swing float64, period time.Duration) func(time.Duration) int {
		return func(now time.Duration) int {
			return int(math.Round(mean + swing*math.Sin(2*math.Pi*now.Seconds()/period.Seconds())))
		}
	}
	for name, arrivals := range map[string]func(time.Duration) int{
		"between one slot and two":  wave(1.5, 0.6, 3*time.Second),
		"between nothing and much":  wave(10, 10, 20*time.Second),
		"slowly, by a little":       wave(20, 1.5, 10*time.Minute),
		"at random":                 func(time.Duration) int { return 6 + random.IntN(5) },
		"around the highest number": wave(31, 3, 7*time.Second),
	} {
		slots, backlog := runPolicy(Range{1, 32}, 1, time.Hour, arrivals)
		settled := ticks(5 * time.Minute)
		if n := shrinks(slots[settled:]); n > 0 {
			t.Errorf("%s: slots were given up %d times", name, n)
		}
		if worst := slices.Max(backlog[settled:]); worst > 20 {
			t.Errorf("%s: the backlog reached %d", name, worst)
		}
	}
}

func TestSlotsFollowALastingDrop(t *testing.T) {
	slots, _ := runPolicy(Range{1, 32}, 1, 10*time.Minute, func(now time.Duration) int {
		if now < 5*time.Minute {
			return 20
		}
		return 5
	})
	if before, after := slots[ticks(5*time.Minute)-1], slots[ticks(6*time.Minute)]; before < 20 || after != 5 {
		t.Fatalf("%d slots before the drop and %d after", before, after)
	}
}
