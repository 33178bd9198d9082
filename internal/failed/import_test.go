package failed

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTextSizeIsThatOfTheDecodedText(t *testing.T) {
	pieces := []string{"a", "u", "é", `\\`, `\"`, `\n`, `\u0001`, `\u00e9`, `\u20AC`, `\ud83d\ude00`}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var escaped strings.Builder
		for range random.IntN(30) {
			escaped.WriteString(pieces[random.IntN(len(pieces))])
		}
		var text string
		if err := json.Unmarshal([]byte(`"`+escaped.String()+`"`), &text); err != nil {
			t.Fatal(err)
		}
		var size textSize
		for part := range slices.Chunk([]byte(escaped.String()), 1+random.IntN(7)) {
			size.add(part)
		}
		if size.bytes != len(text) {
			t.Fatalf("seed %d: %s counts as %d bytes, want %d", seed, escaped.String(), size.bytes, len(text))
		}
	}
}
