package kinds

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a handler with its surroundings. It runs in dir, where its stdout goes to the file "out".
type rig struct {
	handler.Handler
	dir      string
	gaveUp   atomic.Pointer[error]
	mu       sync.Mutex
	logLines []string
}

func newHandler(t *testing.T, kind, text string) (*rig, string) {
	t.Helper()
	r := &rig{dir: t.TempDir()}
	out, err := os.Create(filepath.Join(r.dir, "out"))
	if err != nil {
		t.Fatal(err)
	}
	taking, stop := context.WithCancel(context.Background())
	options := handler.Options{Stdout: out, Log: slog.New(slog.DiscardHandler), Slots: 8, EndSessions: func(string) error { return nil }}
	options.Lifetime = handler.Lifetime{Taking: taking, Abort: context.Background(), StopTimeout: 5 * time.Second, GiveUp: func(err error) {
		r.gaveUp.Store(&err)
		stop()
	}}
	options.LogLine = func(line []byte) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.logLines = append(r.logLines, string(line))
	}
	set := Set{options: Options{Options: options}}
	r.Handler, err = set.make(key{Handler: &config.Handler{Kind: kind, Text: text, Dir: r.dir}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(); r.Close(); _ = out.Close() })
	return r, r.dir
}

func request(payload string) *handler.Request {
	record := envelope.Record{ID: "1", Type: "A", Attempt: 1, Payload: []byte(payload)}
	return &handler.Request{Record: record, Message: &transport.Message{}, Headers: "{}", Began: func() {}}
}

func expect(t *testing.T, h handler.Handler, r *handler.Request, verdict handler.Verdict, text string) handler.Result {
	t.Helper()
	got := h.Handle(t.Context(), r)
	if got.Verdict != verdict || !strings.Contains(got.Error.Message, text) {
		t.Fatalf("%s: got %q and %q, want %q with %q", r.Payload, got.Verdict, got.Error.Message, verdict, text)
	}
	return got
}

func TestOutputArrivesInWholeLines(t *testing.T) {
	h, _ := newHandler(t, config.ExecHandler, `head -c 2000000 /dev/zero | tr '\0' x >&2; printf '\n\nlast' >&2`)
	expect(t, h, request("0"), handler.Ack, "")
	h.Close()
	if !slices.Equal(h.logLines, []string{strings.Repeat("x", 2000000), "", "last"}) {
		t.Fatalf("got %.20q", h.logLines)
	}
}

func TestExitStatusIsTheVerdict(t *testing.T) {
	h, _ := newHandler(t, config.ExecHandler, `echo why >&2; exit $(cat)`)
	expect(t, h, request("0"), handler.Ack, "")
	expect(t, h, request("1"), handler.Retry, "exit status 1: why")
	expect(t, h, request("65"), handler.Fail, "why")
	expect(t, h, request("69"), handler.Unavailable, "why")
}

func TestMissingProgramCostsAnAttemptOnlyIfTheHandlerWorksForOthers(t *testing.T) {
	h, _ := newHandler(t, config.ExecHandler, `exit $(cat)`)
	first, again := request("127"), request("127")
	again.Suspicion.Marked = true
	cannotStart := func(r *handler.Request) {
		t.Helper()
		expect(t, h, r, handler.Suspect, "127")
		if err := h.gaveUp.Swap(nil); err == nil || !errors.Is(*err, handler.ErrCannotStart) {
			t.Fatal("the worker goes on")
		}
	}
	cannotStart(again)
	expect(t, h, request("0"), handler.Ack, "")
	expect(t, h, first, handler.Suspect, "127")
	expect(t, h, again, handler.Retry, "127")
	first.ID, first.MessageID = "2", "other"
	cannotStart(first)
}

func TestMessageDataNeverReachesTheShell(t *testing.T) {
	h, dir := newHandler(t, config.ExecHandler, `printf %s "$MESSAGE_TYPE"`)
	r := request(`"$(touch owned)"`)
	r.Type = "$(touch owned); `touch owned`"
	expect(t, h, r, handler.Ack, "")
	out, _ := os.ReadFile(dir + "/out")
	if _, err := os.Stat(dir + "/owned"); err == nil || string(out) != r.Type {
		t.Fatalf("the message ran a command, or became %q", out)
	}
	r.Type = "nul\x00"
	expect(t, h, r, handler.Fail, "MESSAGE_TYPE holds a NUL byte")
}

func TestOnlyAProperReplyAcknowledges(t *testing.T) {
	for script, want := range map[string]string{
		`echo ok >&3`:                           `wrote "ok"`,
		`echo '{"id":"99","result":"ack"}' >&3`: `\"id\":\"99\"`,
		`echo '{"id":"1","result":"done"}' >&3`: `\"result\":\"done\"`,
		`exit 0`:                                "without a reply",
		`exit 255`:                              "exit status 255",
	} {
		h, _ := newHandler(t, config.WorkerHandler, "read -r record; "+script)
		expect(t, h, request("{}"), handler.Died, want)
	}
	h, _ := newHandler(t, config.WorkerHandler, `read -r record; printf '{ "result": "ack", "id": "1" }\r\n' >&3`)
	expect(t, h, request("{}"), handler.Ack, "")
}

func TestHTTPRepliesAreBoundedAndNeverFollowed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case r.URL.Path != "/":
			t.Error("a redirect was followed")
		case string(body) == "redirect":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case string(body) == "endless":
			for err := error(nil); err == nil; _, err = w.Write(make([]byte, 1<<16)) {
			}
		default:
			w.Header().Set("Retry-After", "7200")
			w.WriteHeader(map[string]int{"busy": 429, "later": 500, "never": 422}[string(body)])
		}
	}))
	defer server.Close()
	h, _ := newHandler(t, config.HTTPHandler, server.URL)
	expect(t, h, request("redirect"), handler.Retry, "redirects are not followed")
	expect(t, h, request("endless"), handler.Ack, "")
	for body, verdict := range map[string]handler.Verdict{"busy": handler.Unavailable, "later": handler.Retry, "never": handler.Fail} {
		if got := expect(t, h, request(body), verdict, "HTTP "); *got.Delay != 2*time.Hour {
			t.Errorf("%s: a delay of %v", body, *got.Delay)
		}
	}
}

func TestBrokenConnectionCountsOnlyOnAServerThatIsWellAndAfterThreeFreeBreaks(t *testing.T) {
	var well atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodHead || !well.Load() {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusMethodNotAllowed)
	}))
	defer server.Close()
	h, _ := newHandler(t, config.HTTPHandler, server.URL)
	for breaks, verdict := range []handler.Verdict{handler.Broken, handler.Broken, handler.Broken, handler.Retry, handler.Retry} {
		r := request("{}")
		r.Suspicion.Breaks = breaks
		well.Store(false)
		expect(t, h, r, handler.Unavailable, "gave no answer")
		well.Store(true)
		expect(t, h, r, verdict, "gave no answer")
	}
}

func TestRequestThatBreaksItsConnectionIsNotSentOnEveryIdleOne(t *testing.T) {
	var posts atomic.Int32
	var together sync.WaitGroup
	together.Add(6)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodHead {
			return
		} else if string(body) == "break" {
			posts.Add(1)
			panic(http.ErrAbortHandler)
		}
		together.Done()
		together.Wait()
	}))
	defer server.Close()
	h, _ := newHandler(t, config.HTTPHandler, server.URL)
	var clients sync.WaitGroup
	for range 6 {
		clients.Go(func() { h.Handle(t.Context(), request("{}")) })
	}
	clients.Wait()
	got := expect(t, h, request("break"), handler.Broken, "gave no answer")
	if posts.Load() > 2 {
		t.Fatalf("%d posts gave %+v", posts.Load(), got)
	}
}
