package envelope

import (
	"strings"
	"testing"
	"time"
)

func TestPostponementIsASCIIAndEndsWithTheNextEdit(t *testing.T) {
	at := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	want := Postponement{Reason: `5 € "short"`, First: at, Last: at.Add(time.Minute), ReadySince: at.Add(-time.Hour)}
	original := Encoded{Body: "{}", Headers: `{"type":"A"}`}
	suspicion := Suspicion{Marked: true, Breaks: 2}
	m := original.Postpone(want, "").WithSuspicion(suspicion)
	if got := m.Postponement(); got != want || m.Suspicion() != suspicion || !isASCII(m.Headers) || m.Body != original.Body {
		t.Fatalf("got %+v from %+v", got, m)
	}
	e, err := Decode(m)
	if err != nil {
		t.Fatal(err)
	}
	if next, err := e.Encode(Signing{}); next != original {
		t.Fatalf("got %+v and %v", next, err)
	}
}

func TestMessageWithNoRoomForANoteIsPostponedUnchanged(t *testing.T) {
	for _, headers := range []string{"not JSON", "{" + strings.Repeat(`"a":1,`, maxItems-2) + `"type":"A"}`} {
		if m := (Encoded{Headers: headers}); m.Postpone(Postponement{Reason: "down"}, "") != m {
			t.Errorf("%.20s was changed", headers)
		}
	}
}
