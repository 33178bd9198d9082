package broker

import (
	"errors"
	"testing"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

func TestPacketKeepsItsMessageAndAnythingElseIsKeptWhole(t *testing.T) {
	m := envelope.Encoded{Body: "a \"quoted\" \\ é\n", Headers: `{"type":"A"}`}
	if packet, err := Pack(m); err != nil || Unpack("1", packet, Anonymous{}).Encoded != m {
		t.Fatalf("got %s and %v", packet, err)
	}
	for _, text := range []string{"plain", `{"other":1}`, `{"body":5}`} {
		if got := Unpack("1", text, Anonymous{}).Body; got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
	if _, err := Pack(envelope.Encoded{Body: "\xff", Headers: "[]"}); !errors.Is(err, transport.ErrRefused) {
		t.Errorf("a binary body: %v", err)
	}
}

func TestOutageInABatchIsNeverTakenForARefusal(t *testing.T) {
	for _, results := range [][]error{{nil, Refused("no"), Unreachable("down")}, {nil, Unreachable("down"), Refused("no")}} {
		err := Outcome(results)
		if !errors.Is(err, transport.ErrUnreachable) || !transport.Stored(err, 0) || transport.Stored(err, 1) || transport.Stored(err, 2) {
			t.Errorf("%v gives %#v", results, err)
		}
	}
}
