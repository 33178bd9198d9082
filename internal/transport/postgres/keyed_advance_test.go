package postgres

import (
	"testing"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/keyed"
)

func TestKeyMovesForwardInTheRoundOnlyByBeingServed(t *testing.T) {
	const front, back, lastPosition = 1, 50, 99
	fresh, again := keyed.Choice{Take: []keyed.Entry{{}}}, keyed.Choice{Take: []keyed.Entry{{Again: true}}}
	for name, c := range map[string]struct {
		ordered          bool
		choice           keyed.Choice
		taken            int
		turn, next, want int64
	}{
		"a retry is ready, but another key is served": {true, again, 0, back, front, back},
		"a limit has room, but another key is served": {false, fresh, 0, back, front, back},
		"its retry is running":                        {true, keyed.Choice{}, 0, back, front, back},
		"another worker has done its first message":   {true, fresh, 0, front, back, back},
		"it is served after a wait":                   {false, fresh, 1, back, front, front},
		"it is tried again":                           {true, again, 1, back, front, lastPosition + 1},
		"it has to wait":                              {true, keyed.Choice{Sleep: time.Second}, 0, front, front, lastPosition + 1},
	} {
		r := round{KeyedQueue: &KeyedQueue{transport: &config.Transport{}}, state: &indexState{lastPosition: lastPosition}}
		l := line{Line: keyed.Line{Ordered: c.ordered}, choice: c.choice, taken: c.taken}
		l.turn.turn = c.turn
		if got := r.nextTurn(&l, keyed.Rest{Next: c.next}, 0); got != c.want {
			t.Errorf("%s: the key's turn is %d, want %d", name, got, c.want)
		}
	}
}
