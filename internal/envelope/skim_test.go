package envelope

import (
	"strings"
	"testing"
	"time"
)

func TestSkimmingAgreesWithDecoding(t *testing.T) {
	skimmed := map[bool]int{}
	eachFixture(t, func(t *testing.T, f fixture) {
		target, ok := f.SkimTarget()
		if !ok {
			return
		}
		e := mustDecode(t, f.Encoded)
		want, stamped := e.OutboxTarget()
		skimmed[stamped]++
		equal(t, "target", target, want)
		equal(t, "retried or failed", e.RetryCount() > 0 || e.HasFailed(), false)

		_, ok = f.Postpone(Postponement{First: time.Now()}, "").SkimTarget()
		equal(t, "skimmed when it is postponed", ok, false)
		e.StampRetry(Error{}, 0, time.Now())
		if retried, err := e.Encode(Signing{}); err == nil {
			_, ok = retried.SkimTarget()
			equal(t, "skimmed after a retry", ok, false)
		}
	})
	if skimmed[true] == 0 || skimmed[false] == 0 {
		t.Fatalf("skimmed %d fixtures with an OutboxStamp and %d without, want some of each", skimmed[true], skimmed[false])
	}
}

func TestSkimmingGivesUpWhereTheTargetIsInDoubt(t *testing.T) {
	const body = `O:8:\"Envelope\":2:{O:11:\"OutboxStamp\":1:{s:13:\"transportName\";s:5:\"async\";}s:7:\"message\";N;}`
	target, _ := Encoded{body, "[]"}.SkimTarget()
	equal(t, "target", target, "async")
	for name, change := range map[string][2]string{
		"the payload names one too": {`N;}`, `a:1:{s:13:\"transportName\";s:5:\"other\";}}`},
		"it is a reference":         {`s:5:\"async\";`, `R:2;`},
		"it has a quote":            {`s:5:\"async\";`, `s:5:\"a\";bc\";`},
		"it has a backslash":        {`s:5:\"async\";`, `s:5:\"as\\nc\";`},
		"it is empty":               {`s:5:\"async\";`, `s:0:\"\";`},
	} {
		_, ok := Encoded{strings.Replace(body, change[0], change[1], 1), "[]"}.SkimTarget()
		equal(t, name, ok, false)
	}
}
