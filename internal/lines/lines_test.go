package lines

import (
	"bufio"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestLinesAddUpToTheTextAndStayNearTheirLimit(t *testing.T) {
	const buffer = 16
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var text, got strings.Builder
		for range random.IntN(20) {
			text.WriteString(strings.Repeat("x", random.IntN(100)) + "\n"[:random.IntN(2)])
		}
		reader, limit := bufio.NewReaderSize(strings.NewReader(text.String()), buffer), 1+random.IntN(150)
		for err := error(nil); !errors.Is(err, io.EOF); {
			var line Line
			line, err = Read(reader, func(_ []byte, size int) bool { return size <= limit })
			got.Write(line.Bytes())
			isWhole := strings.Index(string(line.Bytes()), "\n") == line.Size-1
			if line.Size > limit+buffer || errors.Is(err, bufio.ErrTooLong) != (line.Size > limit) || err == nil && !isWhole {
				t.Fatalf("seed %d: got %q and %v under a limit of %d", seed, line.Bytes(), err, limit)
			}
		}
		if got.String() != text.String() {
			t.Fatalf("seed %d: got %q, want %q", seed, got.String(), text.String())
		}
	}
}
