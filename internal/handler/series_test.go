package handler

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"msgctl/bridge"
	"msgctl/internal/config"
)

// newSeries returns requests with the ids 1, 2 and so on, whose payloads are those given.
func newSeries(payloads ...string) (s *Series, requests []*Request) {
	s, next := &Series{StartBy: time.Now().Add(time.Hour)}, 0
	for i, payload := range payloads {
		r := request(payload)
		r.ID, r.Receiver, r.Series = strconv.Itoa(i+1), "async", s
		requests = append(requests, r)
	}
	s.Next = func() *Request {
		if next++; next < len(requests) {
			return requests[next]
		}
		return nil
	}
	return s, requests
}

func expectContinues(t *testing.T, s *Series, want bool) {
	t.Helper()
	if s.Continues() != want {
		t.Fatalf("the series continues: got %v, want %v", !want, want)
	}
}

// Its payload is the verdict, or a status to exit with. After "last", it takes in the rest of the series and dies.
const prefetchingWorker = `while read -r line; do
	id=${line#*'"id":"'}; do=${line#*'"payload":"'}; do=${do%%\"*}
	case $do in [0-9]) exit $do; esac
	echo "{\"id\":\"${id%%\"*}\",\"result\":\"${do% last}\",\"prefetch\":2}" >&3
	case $do in *last) head -n 2 >/dev/null; exit 3; esac
done`

func TestWorkerIsSentNoMoreAheadThanItHasAskedFor(t *testing.T) {
	h, _ := newHandler(t, config.WorkerHandler, prefetchingWorker)
	s, requests := newSeries(`"ack"`, `"ack"`)
	requests[0].ID = "0"
	expect(t, h, requests[0], Ack, "")
	expectContinues(t, s, false)

	s, requests = newSeries(`"ack"`, `"fail"`, `"ack"`, `"ack"`)
	for i, verdict := range []Verdict{Ack, Fail, Ack} {
		expect(t, h, requests[i], verdict, "")
		expectContinues(t, s, i < 2)
	}
}

func TestDeathAmidASeriesCountsOnlyIfTheMessageCausesItAgain(t *testing.T) {
	h, _ := newHandler(t, config.WorkerHandler, prefetchingWorker)
	for second, verdict := range map[string]Verdict{`"ack"`: Ack, `"1"`: Retry} {
		first := request(`"ack"`)
		first.ID = "0"
		expect(t, h, first, Ack, "")
		s, requests := newSeries(`"ack last"`, second, `"ack"`)
		withdrawn := false
		s.Withdraw = func() { withdrawn = true }
		expect(t, h, requests[0], Ack, "")
		expect(t, h, requests[1], verdict, "")
		if expectContinues(t, s, false); !withdrawn {
			t.Fatal("the third message was not withdrawn")
		}
	}
}

// It answers its first record once the file "go" exists, starts neither of the two behind that, and answers the fourth.
var slowBridge = fmt.Sprintf(`exec <&4 >&3
echo '{"hello":%d,"revision":1,"transports":["async"],"prefetch":true}'
read -r line; until [ -e go ]; do sleep 0.01; done; echo '{"id":"1","result":"ack"}'
read -r line; echo '{"late":true}'; read -r line
read -r line; echo '{"id":"1","result":"fail"}'; read -r line #`, bridge.Protocol)

func TestRecordsBehindASlowOneAreWithdrawnFromTheBridge(t *testing.T) {
	h, dir := newHandler(t, config.BridgeHandler, "sh bridge.sh")
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("bridge.sh", slowBridge)
	if err := h.Start(t.Context(), Workload{Receivers: []string{"async"}}); err != nil {
		t.Fatal(err)
	}
	s, requests := newSeries("1", "2", "3")
	s.StartBy, s.Withdraw = time.Now().Add(50*time.Millisecond), func() { write("go", "") }
	expect(t, h, requests[0], Ack, "")
	expectContinues(t, s, false)

	_, requests = newSeries("1")
	expect(t, h, requests[0], Fail, "")
}
