package envelope

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func plainFixtures(t *testing.T, check func(*testing.T, Encoded)) {
	for _, f := range fixtures(t) {
		if f.Name == "plain" && strings.HasPrefix(f.Symfony, "7") {
			t.Run(f.Serializer, func(t *testing.T) { check(t, f.Encoded) })
		}
	}
}

func TestSizeLevelsOffOverAThousandRetries(t *testing.T) {
	plainFixtures(t, func(t *testing.T, m Encoded) {
		start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		largest := 0
		for n := range 1000 {
			e := mustDecode(t, m)
			text := fmt.Sprintf("error %d ", n) + strings.Repeat("x", 100<<10)
			e.StampRetry(Error{Class: "E", Message: text}, time.Second, start.Add(time.Duration(n)*time.Second))
			m = mustEncode(t, e)
			largest = max(largest, len(m.Body)+len(m.Headers))
		}
		if largest > 100<<10 {
			t.Errorf("the row grew to %d bytes", largest)
		}
		e := mustDecode(t, m)
		errs, times := e.codec.stamps(errorDetailsStamp), e.Redeliveries()
		equal(t, "retry count", e.RetryCount(), 1000)
		equal(t, "first error", errs[0].text("exceptionMessage")[:8], "error 0 ")
		equal(t, "latest error", e.lastError().Message[:10], "error 999 ")
		equal(t, "first retry", times[0].Unix(), start.Unix())
		equal(t, "latest retry", times[len(times)-1].Unix(), start.Unix()+999)
	})
}

func TestSignedMessageIsNeverRestamped(t *testing.T) {
	plainFixtures(t, func(t *testing.T, m Encoded) {
		e := mustDecode(t, m)
		e.headers.set(signatureHeader, "v2:00")
		e.SetMessageID("a")
		e.StampForward() // nothing to remove
		equal(t, "body", mustEncode(t, e).Body, m.Body)
		e.StampRetry(Error{}, 0, time.Now())
		if _, err := e.Encode(Signing{}); err == nil || !strings.Contains(err.Error(), "signed") {
			t.Fatalf("got %v, want a refusal", err)
		}
	})
}

func TestRequeueGivesFreshRetries(t *testing.T) {
	plainFixtures(t, func(t *testing.T, m Encoded) {
		e := mustDecode(t, m)
		e.StampFailure(Error{Class: "E", Message: "caf\xe9"}, Origin{"async", "doctrine://default"}, time.Now())
		e.StampRetry(Error{Class: "E", Message: "caf\xe9"}, 0, time.Now())
		e = mustDecode(t, mustEncode(t, e))
		failure, _ := e.Failure()
		equal(t, "origin", failure.Origin, Origin{"async", "doctrine://default"})
		equal(t, "a repeated error", len(e.codec.stamps(errorDetailsStamp)), 1)
		equal(t, "error text", failure.Message, "caf\uFFFD")

		e.StampRequeue()
		e = mustDecode(t, mustEncode(t, e))
		_, failed := e.Failure()
		equal(t, "failed", failed, false)
		equal(t, "retry count", e.RetryCount(), 0)
		equal(t, "has the origin note", e.headers.has(originNote), false)
	})
}

func TestUndecodableMessagesNameTheCauseAndCanBeTakenBack(t *testing.T) {
	const typed = `{"type":"A"}`
	for want, m := range map[string]Encoded{
		"cut short":           {`O:36:\"Symfony\\Comp`, "[]"},
		"neither PHP":         {"hello world", "[]"},
		"looks like JSON":     {`{"n":1}`, "[]"},
		"not a Messenger":     {`O:1:\"A\":0:{}`, "[]"},
		"not a JSON object":   {"{}", `{"type":`},
		"not valid JSON":      {"{", typed},
		"header is empty":     {"{}", `{"type":null}`},
		"not a JSON list":     {"{}", `{"type":"A","X-Message-Stamp-B":"{"}`},
		"claim check":         {"{}", `{"X-Symfony-Messenger-Claim-Check":"1"}`},
		"limit of 512 levels": {strings.Repeat("[", 513) + strings.Repeat("]", 513), typed},
		"limit of 64 MiB":     {strings.Repeat("1", MaxSize), typed},
	} {
		if _, err := Decode(m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		aside := SetAside(m, "", Origin{"async", "doctrine://default"}, want, time.Now())
		if _, err := Decode(aside); err == nil {
			t.Errorf("%s: decodes once it is set aside", want)
		}
		if _, failure := Notes(aside); failure.Message != want || failure.Transport != "async" {
			t.Errorf("%s: notes say %+v", want, failure)
		}
		if TakeBack(aside) != m {
			t.Errorf("%s: taken back with headers %s", want, TakeBack(aside).Headers)
		}
	}
}

func TestBracketsInStringsDoNotCountAsNesting(t *testing.T) {
	mustDecode(t, Encoded{`["\"` + strings.Repeat("[", 600) + `"]`, `{"type":"A"}`})
}
