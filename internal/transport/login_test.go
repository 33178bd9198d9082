package transport

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestOnlyAnUnbrokenRunOfRejectionsCounts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var logins Logins
	now, rejectedFor, rejections := time.Now(), -1, 0
	for range 10_000 {
		answer := ErrLogin
		rejectedFor++
		if random.IntN(15) == 0 {
			answer, rejectedFor = []error{nil, ErrUnreachable}[random.IntN(2)], -1
		}
		now = now.Add(time.Second)
		logins.Note(now, answer)
		got := errors.Is(logins.Rejection(), ErrLogin)
		if want := time.Duration(rejectedFor)*time.Second >= LoginPatience; got != want {
			t.Fatalf("after %d s of rejections: got %v, want %v", rejectedFor, got, want)
		} else if got {
			rejections++
		}
	}
	if rejections == 0 {
		t.Fatal("no run was long enough")
	}
}
