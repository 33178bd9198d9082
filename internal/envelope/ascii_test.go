package envelope

import (
	"encoding/json"
	"testing"
)

func TestMessageInASCIIKeepsItsPayloadAndItsSignature(t *testing.T) {
	const text = "5 € 😀"
	signing := Signing{Secrets: []string{"secret"}, Required: true}
	for _, encoding := range []Encoding{PHP, JSON} {
		e, err := New(encoding, `App\Price`, []byte(`{"text":"`+text+`"}`))
		if err != nil {
			t.Fatal(err)
		}
		m, _ := e.Encode(signing)
		m, err = InASCII(m, signing)
		if err != nil || !isASCII(m.Body+m.Headers) {
			t.Fatalf("%s: got %q: %v", encoding, m, err)
		}
		e, err = Decode(m)
		if err != nil || e.Verify(signing) != nil {
			t.Fatalf("%s: it no longer decodes and verifies: %v", encoding, err)
		}
		var got struct{ Text string }
		if payload, _ := e.Payload(); json.Unmarshal(payload, &got) != nil || got.Text != text {
			t.Errorf("%s: the payload is %s", encoding, payload)
		}
	}
}

func TestSignedMessageIsNotChangedWithoutItsSecret(t *testing.T) {
	e, _ := New(PHP, `App\Price`, []byte(`{"text":"€"}`))
	m, _ := e.Encode(Signing{Secrets: []string{"secret"}, Required: true})
	if _, err := InASCII(m, Signing{}); err == nil {
		t.Fatal("it was changed")
	}
	if aside := AsideInASCII(m); !isASCII(aside.Body) || TakeBack(aside) != m {
		t.Fatalf("set aside as %q", aside)
	}
}
