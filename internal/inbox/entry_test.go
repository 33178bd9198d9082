package inbox

import (
	"strings"
	"testing"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

func entryID(t *testing.T, messageType, body, id string, anonymous bool) (string, error) {
	t.Helper()
	e, err := envelope.Decode(envelope.Encoded{Body: body, Headers: `{"type":"` + messageType + `","message_id":"` + id + `"}`})
	if err != nil {
		t.Fatal(err)
	}
	entry, err := (&Inbox{Inbox: &config.Inbox{Keys: map[string]string{"Paid": "order.id"}}}).EntryOf(e, anonymous)
	return entry.ID, err
}

func TestKeyIsTheSameHoweverItsValueIsWritten(t *testing.T) {
	for _, body := range []string{`{"order":{"id":42}}`, `{"order":{"id":"42"}}`, `{"order.id": 42}`} {
		if got, err := entryID(t, "Paid", body, "any", true); got != KeyID(`\Paid`, "42") {
			t.Errorf("%s: got %q and %v", body, got, err)
		}
	}
}

func TestMessageThatCouldNotBeRecognisedAgainGetsNoEntry(t *testing.T) {
	for _, body := range []string{`{}`, `[]`, `{"order":{"id":" "}}`, `{"order":{"id":null}}`, `{"order":{"id":[1]}}`} {
		if _, err := entryID(t, "Paid", body, "m1", false); err == nil || !strings.Contains(err.Error(), `"order.id"`) {
			t.Errorf("%s: got %v", body, err)
		}
	}
	if _, err := entryID(t, "Other", "{}", "made-up", true); err == nil {
		t.Error("a made-up id was taken")
	}
}

func TestIDThatTheColumnCannotHoldIsHashed(t *testing.T) {
	short, _ := entryID(t, "Other", "{}", "m1", false)
	long, _ := entryID(t, "Other", "{}", strings.Repeat("x", 191), false)
	if short != "m1" || len(long) != len("sha256:")+64 || long == StoredID(strings.Repeat("x", 192)) {
		t.Fatalf("got %q and %q", short, long)
	}
}
