package envelope

import (
	"bytes"
	"cmp"
	"encoding/json"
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
			cause := (Error{Class: "Cause", Message: edit.Text})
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
