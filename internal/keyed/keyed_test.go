package keyed

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// lineOf has an entry for each letter: Ready, Claimed, Waiting, Blocked or Gone. Ids and positions count from 1.
func lineOf(letters string, ordered bool) Line {
	l := Line{Ordered: ordered, Room: 100}
	for i, letter := range letters {
		l.Entries = append(l.Entries, Entry{ID: int64(i + 1), Position: int64(i + 1), State: State(strings.IndexRune("RCWBG", letter)), Wait: time.Minute})
	}
	return l
}

func TestWhatALineGives(t *testing.T) {
	for _, c := range []struct {
		letters string
		ordered bool
		want    string
	}{
		{"RRRR", true, "[1 2 3] 0s"},
		{"GRWR", true, "[2] 0s"},
		{"CR", true, "[] 0s"},
		{"GWR", true, "[] 1m0s"},
		{"BR", true, "[] 1s"},
		{"CWBRGR", false, "[4 6] 0s"},
	} {
		choice := lineOf(c.letters, c.ordered).Choose(3)
		if got := fmt.Sprint(Interleave([]Choice{choice}, 10), choice.Sleep); got != c.want {
			t.Errorf("%s, ordered %v: got %s, want %s", c.letters, c.ordered, got, c.want)
		}
	}
}

func TestHeldOrFullLineGivesNothingAndSleeps(t *testing.T) {
	held, full := lineOf("GR", true), lineOf("RR", false)
	held.Held, full.Room, full.RoomIn = true, 0, time.Second
	if c := held.Choose(1); len(c.Take) > 0 || c.Sleep != Forever || len(c.Gone) != 1 {
		t.Errorf("held: %+v", c)
	}
	if c := full.Choose(1); len(c.Take) > 0 || c.Sleep != time.Second || !c.HasReady {
		t.Errorf("full: %+v", c)
	}
}

func TestLiftedMessageGoesBackOnceItIsNoLongerClaimed(t *testing.T) {
	for letters, want := range map[string][]int{"RR": {0}, "GWR": {1}, "CR": nil} {
		l := lineOf(letters, true)
		for i := range l.Entries {
			l.Entries[i].Position += Lift
		}
		c := l.Choose(2)
		if len(c.Take) > 0 || c.Sleep != 0 || !slices.Equal(c.Lower, want) || l.After(c, 0).Unseen != (want != nil) {
			t.Errorf("%s: %+v", letters, c)
		}
	}
}

func TestFrontNeverPassesAMessageThatStays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		letters := ""
		for range 1 + random.IntN(6) {
			letters += string("RCWBG"[random.IntN(5)])
		}
		l := lineOf(letters, random.IntN(2) == 0)
		c := l.Choose(1 + random.IntN(3))
		rest := l.After(c, random.IntN(len(c.Take)+1))
		for i, e := range l.Entries {
			if !slices.Contains(c.Gone, i) && !slices.Contains(c.Postpone, i) && (rest.Empty || rest.Front > e.Position) {
				t.Fatalf("%s, ordered %v: entry %d is stranded by %+v", letters, l.Ordered, e.ID, rest)
			}
		}
	}
}

func TestKeysShareAClaim(t *testing.T) {
	got := Interleave([]Choice{{Take: []Entry{{ID: 1}, {ID: 2}, {ID: 3}}}, {}, {Take: []Entry{{ID: 9}}}}, 3)
	if !slices.Equal(got, []int64{1, 9, 2}) {
		t.Fatal(got)
	}
}

func TestDelayedMessageIsPlacedByItsDueTime(t *testing.T) {
	arrivals := []*Arrival{{ID: 1, At: 15, Delayed: true}, {ID: 2, At: 99, Delayed: true}, {ID: 3, At: 10}, {ID: 4, At: 20}, {ID: 5, At: 5}, {ID: 6, Position: -1}}
	last := Place(arrivals, 30, 100)
	var positions []int64
	for _, a := range arrivals {
		positions = append(positions, a.Position)
	}
	if want := []int64{102, 0, 101, 103, 104, -1}; last != 104 || !slices.Equal(positions, want) {
		t.Fatalf("got %v up to %d, want %v", positions, last, want)
	}
}

func TestProgressWaitsForTransactionsThatMayCommitALowerID(t *testing.T) {
	var p Progress
	for _, step := range []struct {
		highest int64
		writers string
		want    int64
	}{{5, "", 5}, {9, "a", 5}, {12, "a b", 5}, {15, "b", 9}, {20, "c", 15}, {20, "", 20}, {2, "", 2}} {
		p.Observe(step.highest, strings.Fields(step.writers))
		p.Advance(step.highest)
		if p.Read != step.want {
			t.Fatalf("%+v: read up to %d", step, p.Read)
		}
	}
}
