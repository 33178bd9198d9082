package process

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsComeOneByOneHoweverLongTheLineAndTheStalls(t *testing.T) {
	for _, reading := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			const readers = 30
			line, start, begun := make(turns, 1), time.Now(), make(chan time.Duration)
			for range readers {
				go func() {
					defer line.await()()
					begun <- time.Since(start)
					time.Sleep(reading)
				}()
			}
			for n := range time.Duration(readers) {
				if got, want := <-begun, n*min(reading, longestTurn); got != want {
					t.Errorf("turn %d began after %v, want %v", n, got, want)
				}
			}
			time.Sleep(2 * time.Hour)
		})
	}
}
