// Package logbuffer keeps a worker going while the reader of its log has stalled.
package logbuffer

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// capacity is how many bytes may wait, give or take one line.
	capacity = 8 << 20
	// patience is how long the reader may take nothing before it counts as stalled.
	patience = time.Second
	// pieceSize is how much is written at once, so that a slow reader shows its progress.
	pieceSize = 16 << 10
)

// Writer takes whole lines from any goroutine, and writes them in order. When it is full it
// waits for a reader that makes progress. For one that has stalled, it drops the lines and counts them.
type Writer struct {
	out io.Writer
	// note returns the line that stands in for so many dropped ones.
	note func(dropped int) []byte
	// late ends when the reader is no longer waited for.
	late context.Context

	mu      sync.Mutex
	lines   [][]byte
	size    int // of the lines, and of the one that is being written
	dropped int
	writing bool
	movedAt time.Time     // when the reader last took something, or was given something after a rest
	moved   chan struct{} // is closed and replaced when it takes something
}

// New returns a Writer that is empty. Once hurry has ended, even a reader that makes progress gets only a moment more.
func New(hurry context.Context, out io.Writer, note func(dropped int) []byte) *Writer {
	late, giveUp := context.WithCancel(context.Background())
	context.AfterFunc(hurry, func() { time.AfterFunc(patience, giveUp) })
	return &Writer{out: out, note: note, late: late, moved: make(chan struct{})}
}

// Write never fails, since a full or closed log must not fail a message.
func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waitWhile(func() bool { return w.size >= capacity })
	if w.size >= capacity {
		w.dropped++
		return len(line), nil
	}
	w.noteDropped()
	w.add(slices.Clone(line))
	return len(line), nil
}

// Flush returns once all is written, or the reader has stalled.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waitWhile(func() bool { return w.size > 0 })
}

// waitWhile gives up once the reader has stalled.
func (w *Writer) waitWhile(condition func() bool) {
	for condition() && w.late.Err() == nil && time.Since(w.movedAt) < patience {
		moved, left := w.moved, patience-time.Since(w.movedAt)
		w.mu.Unlock()
		select {
		case <-moved:
		case <-w.late.Done():
		case <-time.After(left):
		}
		w.mu.Lock()
	}
}

func (w *Writer) noteDropped() {
	if w.dropped > 0 {
		w.add(w.note(w.dropped))
		w.dropped = 0
	}
}

func (w *Writer) add(line []byte) {
	w.lines = append(w.lines, line)
	w.size += len(line)
	if !w.writing {
		w.writing, w.movedAt = true, time.Now()
		go w.drain()
	}
}

func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.lines) > 0 {
		line := w.lines[0]
		w.lines[0] = nil
		w.lines = w.lines[1:]
		for piece := range slices.Chunk(line, pieceSize) {
			w.mu.Unlock()
			_, _ = w.out.Write(piece)
			w.mu.Lock()
			w.size -= len(piece)
			w.movedAt = time.Now()
			close(w.moved)
			w.moved = make(chan struct{})
		}
		if len(w.lines) == 0 {
			w.noteDropped()
		}
	}
	w.writing = false
}
