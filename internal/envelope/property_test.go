package envelope

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

// SEED=n tries other envelopes.
func TestRandomEditsMeanToSymfonyWhatItsOwnWould(t *testing.T) {
	const count = 1000
	judge := func(stdin *bytes.Buffer) []byte {
		cmd := exec.Command(testenv.Symfony.Program("php"), "testdata/judge.php", cmp.Or(os.Getenv("SEED"), "1"), strconv.Itoa(count))
		cmd.Stdin = stdin
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out[max(0, len(out)-2000):])
		}
		return out
	}
	var edited bytes.Buffer
	for line := range bytes.Lines(judge(&bytes.Buffer{})) {
		var c struct {
			Encoded
			Edits []struct {
				Kind, Text string
				Delay      time.Duration
			}
		}
		err := json.Unmarshal(line, &c)
		for i := 0; i < len(c.Edits) && err == nil; i++ {
			e, edit := mustDecode(t, c.Encoded), c.Edits[i]
			cause := Error{Class: "Cause", Message: edit.Text}
			switch edit.Kind {
			case "retry":
				e.StampRetry(cause, edit.Delay*time.Millisecond, time.Now())
			case "fail":
				e.StampFailure(cause, Origin{Transport: edit.Text}, time.Now())
			case "requeue":
				e.StampRequeue()
			case "forward":
				e.StampForward()
			}
			c.Encoded, err = e.Encode(Signing{})
		}
		err = cmp.Or(err, json.NewEncoder(&edited).Encode(c.Encoded))
		if err != nil {
			t.Fatalf("%v: %s", err, line)
		}
	}
	if verdicts := string(judge(&edited)); verdicts != strings.Repeat("same\n", count) {
		t.Fatalf("%.3000q", strings.ReplaceAll(verdicts, "same\n", ""))
	}
}

func TestRetriesAndNotesLeaveAnyMessageAsItWas(t *testing.T) {
	rows := fixtures(t)
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		row := rows[random.IntN(len(rows))]
		m := Encoded{row.Body, row.Headers}
		original, err := Decode(m)
		if err != nil || original.headers.has(signatureHeader) {
			continue
		}
		payload, _ := original.Payload()
		retries := original.RetryCount()
		for range random.IntN(15) {
			suspicion := Suspicion{Marked: random.IntN(2) == 0, Breaks: random.IntN(4)}
			e := mustDecode(t, m)
			e.StampRetry(Error{Class: "E", Message: strings.Repeat("é\"\\\x00", random.IntN(5))}, time.Second, time.Now())
			m, err = e.Encode(Signing{})
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			m, retries = m.Postpone(Postponement{Reason: "down"}, "").WithSuspicion(suspicion), retries+1
			equal(t, fmt.Sprint("seed ", seed, ": suspicion"), m.Suspicion(), suspicion)
		}
		last := mustDecode(t, m)
		got, _ := last.Payload()
		equal(t, fmt.Sprint("seed ", seed), fmt.Sprint(last.Type(), last.RetryCount(), string(got)), fmt.Sprint(original.Type(), retries, string(payload)))
	}
}
