package handler

import (
	"io"
	"strings"
	"testing"
)

type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func TestShortPayloadAndItsNewlineAreOneWrite(t *testing.T) {
	for _, size := range []int{0, 7, 4095, 4096, 100_000} {
		payload := strings.Repeat("0123456789", 10_000)[:size]
		var got writes
		if _, err := io.Copy(&got, asLine([]byte(payload))); err != nil || strings.Join(got, "") != payload+"\n" {
			t.Errorf("%d bytes did not arrive as they were, with a newline: %v", size, err)
		}
		if size < 4096 && len(got) != 1 {
			t.Errorf("%d bytes took %d writes", size, len(got))
		}
	}
}
