package handler

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newHandler returns the directory that it runs in too, where its output goes to the file "out".
func newHandler(t *testing.T, kind, text string) (Handler, string) {
	t.Helper()
	dir := t.TempDir()
	out, err := os.Create(filepath.Join(dir, "out"))
	if err != nil {
		t.Fatal(err)
	}
	h, err := New(&config.Handler{Kind: kind, Text: text, Dir: dir}, Options{
		Stdout: out, Stderr: out, Log: slog.New(slog.DiscardHandler), Slots: 8, EndSessions: func(string) error { return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close(); _ = out.Close() })
	return h, dir
}

func request(payload string) *Request {
	return &Request{Record: envelope.Record{ID: "1", Type: "A", Attempt: 1, Payload: []byte(payload)}, Headers: "{}"}
}

func expect(t *testing.T, h Handler, r *Request, verdict Verdict, text string) Result {
	t.Helper()
	got, err := h.Handle(t.Context(), r)
	if err != nil || got.Verdict != verdict || !strings.Contains(got.Error.Message, text) {
		t.Fatalf("%s: got %q, %q and %v, want %q with %q", r.Payload, got.Verdict, got.Error.Message, err, verdict, text)
	}
	return got
}

func TestExitStatusIsTheVerdict(t *testing.T) {
	h, _ := newHandler(t, config.ExecHandler, `echo why >&2; exit $(cat)`)
	expect(t, h, request("0"), Ack, "")
	expect(t, h, request("1"), Retry, "exit status 1: why")
	expect(t, h, request("65"), Fail, "why")
	expect(t, h, request("69"), Unavailable, "why")
}

func TestMissingProgramCostsAnAttemptOnlyIfTheHandlerWorksForOthers(t *testing.T) {
	h, _ := newHandler(t, config.ExecHandler, `exit $(cat)`)
	first, again := request("127"), request("127")
	again.BrokeOffBefore = true
	cannotStart := func(r *Request) {
		t.Helper()
		if got, err := h.Handle(t.Context(), r); !errors.Is(err, ErrCannotStart) || got.Verdict != Unavailable || !got.BrokeOff {
			t.Fatalf("got %+v and %v", got, err)
		}
	}
	cannotStart(again)
	expect(t, h, request("0"), Ack, "")
	expect(t, h, first, Unavailable, "127")
	expect(t, h, again, Retry, "127")
	first.ID, first.MessageID = "2", "other"
	cannotStart(first)
}

func TestMessageDataNeverReachesTheShell(t *testing.T) {
	h, dir := newHandler(t, config.ExecHandler, `printf %s "$MESSAGE_TYPE"`)
	r := request(`"$(touch owned)"`)
	r.Type = "$(touch owned); `touch owned`"
	expect(t, h, r, Ack, "")
	out, _ := os.ReadFile(dir + "/out")
	if _, err := os.Stat(dir + "/owned"); err == nil || string(out) != r.Type {
		t.Fatalf("the message ran a command, or became %q", out)
	}
	r.Type = "nul\x00"
	expect(t, h, r, Fail, "MESSAGE_TYPE holds a NUL byte")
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
		expect(t, h, request("{}"), Retry, want)
	}
	h, _ := newHandler(t, config.WorkerHandler, `read -r record; printf '{ "result": "ack", "id": "1" }\r\n' >&3`)
	expect(t, h, request("{}"), Ack, "")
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
	expect(t, h, request("redirect"), Retry, "redirects are not followed")
	expect(t, h, request("endless"), Ack, "")
	for body, verdict := range map[string]Verdict{"busy": Unavailable, "later": Retry, "never": Fail} {
		if got := expect(t, h, request(body), verdict, "HTTP "); *got.Delay != 2*time.Hour {
			t.Errorf("%s: a delay of %v", body, *got.Delay)
		}
	}
}

func TestMessagesWhoseConnectionBrokeTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, marked := newBrokenConnections(), &Request{BrokeOffBefore: true}
		breaks := func() (Result, error) { return Result{Verdict: Unavailable, BrokeOff: true}, nil }
		verdictOf := func(r *Request) Verdict {
			result, _ := b.run(r, breaks)
			return result.Verdict
		}
		go func() {
			_, _ = b.run(marked, func() (Result, error) { time.Sleep(time.Minute); return Result{Verdict: Ack}, nil })
		}()
		synctest.Wait()
		start := time.Now()
		if verdictOf(&Request{}) != Unavailable || time.Since(start) > 0 || verdictOf(marked) != Unavailable || time.Since(start) != turnPatience {
			t.Fatalf("a break beside another marked message was counted, or waited %v", time.Since(start))
		}
		if time.Sleep(time.Minute); verdictOf(marked) != Retry {
			t.Fatal("a second break on its own was not counted")
		}
	})
}

func TestStatementBindsNamesAndRefusesWhatCouldLoseAMessage(t *testing.T) {
	s, err := parseStatement("\ufeff-- note\r\nINSERT INTO t VALUES (@payload, '@type $1', @attempt, @payload)")
	if err != nil || len(s.oids) != 2 || !strings.Contains(s.sql, "($1, '@type $1', $2, $1)") {
		t.Fatalf("got %+v and %v", s, err)
	}
	for text, want := range map[string]string{"-- SELECT 1": "give one", "COMMIT": "give one", "SELECT $1": "such as $1", "SELECT @body": "unknown name"} {
		if _, err := parseStatement(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestRequestThatBreaksItsConnectionIsNotSentOnEveryIdleOne(t *testing.T) {
	var posts atomic.Int32
	var together sync.WaitGroup
	together.Add(6)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == "break" {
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
		clients.Go(func() { _, _ = h.Handle(t.Context(), request("{}")) })
	}
	clients.Wait()
	if got := expect(t, h, request("break"), Unavailable, "gave no answer"); !got.BrokeOff || posts.Load() > 2 {
		t.Fatalf("%d posts gave %+v", posts.Load(), got)
	}
}
