package exec

import (
	"io"
	"strings"
	"testing"
)

func TestInputIsWholeBeforeTheCommandStarts(t *testing.T) {
	for _, size := range []int{0, 7, 4096, 100_000} {
		payload := strings.Repeat("0123456789", 10_000)[:size]
		file, err := inputFile([]byte(payload))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(file); err != nil || string(got) != payload+"\n" {
			t.Errorf("%d bytes did not arrive as they were, with a newline: %v", size, err)
		}
		_ = file.Close()
	}
}
