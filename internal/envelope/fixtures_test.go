package envelope

import (
	"bytes"
	"encoding/json"
	"math/big"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

type fixture struct {
	Name, Symfony, Serializer string
	Encoded
	WithDelay *Encoded `json:"with_delay_1234"`
	Forwarded *Encoded
	Expect    struct {
		Class             string
		Properties        json.RawMessage
		RetryCount        int             `json:"retry_count"`
		Delay             json.RawMessage `json:"delay_ms"`
		OriginalTransport string          `json:"original_transport"`
		ErrorClass        string          `json:"error_class"`
		ErrorMessage      string          `json:"error_message"`
		ErrorCode         json.RawMessage `json:"error_code"`
		MessageID         string          `json:"message_id"`
		OutboxTarget      string          `json:"outbox_target"`
		Stamps            map[string]int
	}
}

func fixtures(t testing.TB) []fixture {
	t.Helper()
	files, _ := filepath.Glob("testdata/*.jsonl")
	var all []fixture
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(data) {
			var f fixture
			if err := json.Unmarshal(line, &f); err != nil {
				t.Fatalf("%s: %v", file, err)
			}
			all = append(all, f)
		}
	}
	if len(all) != 108 {
		t.Fatalf("found %d fixtures, want 108", len(all))
	}
	return all
}

func eachFixture(t *testing.T, check func(*testing.T, fixture)) {
	for _, f := range fixtures(t) {
		t.Run(f.Symfony+"/"+f.Serializer+"/"+f.Name, func(t *testing.T) { check(t, f) })
	}
}

func mustDecode(t *testing.T, m Encoded) *Envelope {
	t.Helper()
	e, err := Decode(m)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func mustEncode(t *testing.T, e *Envelope) Encoded {
	t.Helper()
	m, err := e.Encode(Signing{})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// tokens lists JSON's tokens in order, numbers by exact value and by type.
func tokens(t *testing.T, data []byte) []any {
	t.Helper()
	if !json.Valid(data) {
		t.Fatalf("invalid JSON: %s", data)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	var all []any
	for {
		token, err := dec.Token()
		if err != nil {
			return all
		}
		if n, ok := token.(json.Number); ok {
			value, _ := new(big.Rat).SetString(string(n))
			token = [3]any{value.String(), strings.ContainsAny(string(n), ".e"), n[0] == '-'}
		}
		all = append(all, token)
	}
}

func stampCounts(e *Envelope) map[string]int {
	counts := map[string]int{}
	switch c := e.codec.(type) {
	case *phpCodec:
		for _, class := range c.byClass.Entries {
			counts[class.Key] = len(c.stamps(class.Key))
		}
	case *jsonCodec:
		for class, list := range c.byClass {
			counts[class] = len(list)
		}
	}
	return counts
}

func TestFixturesDecodeAsInSymfony(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		e, want := mustDecode(t, f.Encoded), f.Expect
		failure, failed := e.Failure()
		target, _ := e.OutboxTarget()
		equal(t, "encoding", string(e.Encoding()), f.Serializer)
		equal(t, "class", e.Type(), want.Class)
		equal(t, "retry count", e.RetryCount(), want.RetryCount)
		equal(t, "delay", e.last(delayStamp).text("delay"), scalarText(want.Delay))
		equal(t, "failed", failed, want.OriginalTransport != "")
		equal(t, "original transport", failure.Transport, want.OriginalTransport)
		equal(t, "error", failure.Error, Error{want.ErrorClass, scalarText(want.ErrorCode), want.ErrorMessage})
		equal(t, "has a failure time", !failure.At.IsZero(), want.Stamps[redeliveryStamp] > 0)
		equal(t, "message id", e.MessageID(), want.MessageID)
		equal(t, "outbox target", target, want.OutboxTarget)
		equal(t, "stamps", stampCounts(e), want.Stamps)

		payload, err := e.Payload()
		if err != nil {
			t.Fatal(err)
		}
		if e.Encoding() == JSON { // its properties are PHP's rebuilt object, but its payload is the body
			equal(t, "payload", string(payload), f.Body)
		} else {
			equal(t, "payload", tokens(t, payload), tokens(t, want.Properties))
		}
	})
}

func TestFixturesEncodeToTheSameBytes(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		e := mustDecode(t, f.Encoded)
		equal(t, "untouched", mustEncode(t, e), f.Encoded)
		// Rewrite every list, so that the encoders run and stored bytes cannot be reused.
		for class := range stampCounts(e) {
			e.codec.setStamps(class, e.codec.stamps(class))
		}
		e.restamped, e.headers.edited = true, true
		equal(t, "rewritten", mustEncode(t, e), f.Encoded)
	})
}

func TestStampEditsMatchPHP(t *testing.T) {
	var delayed, forwarded int
	eachFixture(t, func(t *testing.T, f fixture) {
		if f.WithDelay != nil {
			delayed++
			e := mustDecode(t, f.Encoded)
			e.addDelay(1234 * time.Millisecond)
			equal(t, "with a delay", mustEncode(t, e), *f.WithDelay)
		}
		if f.Forwarded != nil {
			forwarded++
			e := mustDecode(t, f.Encoded)
			e.StampForward()
			equal(t, "forwarded", mustEncode(t, e), *f.Forwarded)
		}
	})
	if delayed == 0 || forwarded == 0 {
		t.Fatalf("compared %d delayed and %d forwarded rows", delayed, forwarded)
	}
}

func FuzzDecode(f *testing.F) {
	for _, row := range fixtures(f) {
		if len(row.Body)+len(row.Headers) < 2000 {
			f.Add(row.Body, row.Headers)
		}
	}
	f.Fuzz(func(t *testing.T, body, headers string) {
		e, err := Decode(Encoded{body, headers})
		if err != nil {
			return
		}
		if record, err := e.Record("1", "async"); err == nil && (!json.Valid(record.Payload) || !json.Valid([]byte(e.Headers()))) {
			t.Fatalf("a handler would get %q with %q", record.Payload, e.Headers())
		}
		e.StampFailure(Error{Message: "boom"}, Origin{Transport: "async"}, time.Now())
		if m, err := e.Encode(Signing{}); err == nil {
			again := mustDecode(t, m)
			equal(t, "type", again.Type(), e.Type())
			equal(t, "retry count", again.RetryCount(), 0)
		}
	})
}
