package process

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSlowLogGetsTheLastLinesOfAProcess(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }() // as a process in the background holds it open
	line := strings.Repeat("x", 5000)
	_, _ = writer.WriteString(line + "\n" + line + "\n" + line + "\n")
	closed, cancel := context.WithCancel(t.Context())
	cancel()
	var got []string
	newOutput().copy(closed, reader, func(line []byte) {
		got = append(got, string(line))
		time.Sleep(2 * pipeGrace)
	})
	if !slices.Equal(got, []string{line, line, line}) {
		t.Fatalf("got %d lines, of %d bytes in all", len(got), len(strings.Join(got, "")))
	}
}
