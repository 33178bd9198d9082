package logbuffer

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// reader takes nothing until it is opened, and then needs some time for each write.
type reader struct {
	open  chan struct{}
	takes time.Duration
	text  bytes.Buffer
}

func (r *reader) Write(p []byte) (int, error) {
	<-r.open
	time.Sleep(r.takes)
	return r.text.Write(p)
}

const lines = 2 * capacity / (1 << 20)

var line = append(bytes.Repeat([]byte("x"), 1<<20-1), '\n')

func fill(hurry context.Context, r *reader) *Writer {
	w := New(hurry, r, func(dropped int) []byte { return fmt.Appendln(nil, "dropped", dropped) })
	for range lines {
		_, _ = w.Write(line)
	}
	w.Flush()
	return w
}

func TestSlowReaderLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{open: make(chan struct{}), takes: patience / 2}
		close(r.open)
		fill(t.Context(), r)
		if !bytes.Equal(r.text.Bytes(), bytes.Repeat(line, lines)) {
			t.Fatalf("it got %d bytes", r.text.Len())
		}
	})
}

func TestSlowReaderGetsOnlyAMomentInAHurry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := &reader{open: make(chan struct{}), takes: patience / 2}, time.Now()
		close(r.open)
		hurry, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		fill(hurry, r)
		if waited := time.Since(start); waited != time.Minute+patience {
			t.Errorf("it waited for %v", waited)
		}
		time.Sleep(time.Hour)
	})
}

func TestStalledReaderIsWaitedForOnceAndToldWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := &reader{open: make(chan struct{})}, time.Now()
		fill(t.Context(), r)
		if waited := time.Since(start); waited != patience {
			t.Errorf("it waited for %v", waited)
		}
		close(r.open)
		synctest.Wait()
		if want := fmt.Appendln(bytes.Repeat(line, lines/2), "dropped", lines/2); !bytes.Equal(r.text.Bytes(), want) {
			t.Errorf("it got %d bytes, ending in %q", r.text.Len(), r.text.Bytes()[r.text.Len()-20:])
		}
	})
}
