package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"msgctl/internal/testenv"
)

func TestRequestsAreSignedAndKeepTheirIdempotencyKey(t *testing.T) {
	t.Parallel()
	const secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	verifier, err := webhooks.NewWebhook(secret)
	must(t, err)
	p := newProject(t, fastRetries)
	p.setenv("MSGCTL_HTTP_SECRET", secret)
	p.symfony("send", "async", "--class=email", "--id=m1")
	url := p.serve(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		p.note("seen", fmt.Sprint(r.Method, " ", r.Header.Get("Idempotency-Key"), " ", r.Header.Get("Message-Type"), " ", verifier.Verify(body, r.Header)))
		http.Error(w, "no stock at "+r.RequestURI, http.StatusInternalServerError)
	})
	said := p.ok("consume", "async", "--until-empty", "--http", url+"/hook?token=hush").all()
	const line = `POST m1 App\Message\SendEmail <nil>`
	equal(t, "requests", p.lines("seen"), []string{line, line, line})
	equal(t, "error", p.failures()[0]["error"], any("HTTP 500: no stock at /***?***=***"))
	equal(t, "shows a secret", strings.Contains(said, "hush") || strings.Contains(said, secret[6:]), false)
}

func TestRepliesAreBoundedAndNeverFollowed(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.order("redirect", "endless", "later", "busy")
	url := p.serve(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch do := string(body); {
		case r.URL.Path != "/":
			p.note("followed", r.URL.Path)
		case strings.Contains(do, "redirect"):
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case strings.Contains(do, "endless"):
			for err := error(nil); err == nil; _, err = w.Write(make([]byte, 1<<16)) {
			}
		default:
			w.Header().Set("Retry-After", "7200")
			w.WriteHeader(map[bool]int{true: 429, false: 500}[strings.Contains(do, "busy")])
		}
	})
	contains(t, p.ok("consume", "async", "--until-empty", "--http", url).all(), "handled=1 forwarded=0 retried=3 failed=1 set_aside=0 postponed=1")
	equal(t, "rows that wait for two hours", p.count("available_at - created_at BETWEEN '2 hours' AND '2 hours 10 minutes'"), 2)
	contains(t, p.failures()[0]["error"].(string), "redirects are not followed")
	equal(t, "followed", len(p.lines("followed")), 0)
}

func TestEndpointThatIsDownCostsNoRetry(t *testing.T) {
	t.Parallel()
	port, err := testenv.FreePort()
	must(t, err)
	p := newProject(t, fastRetries)
	p.seed("async", 1, 3)
	contains(t, p.ok("consume", "async", "--until-empty", "--http", fmt.Sprint("http://127.0.0.1:", port)).all(), "cannot reach", "retried=0 failed=0")
	equal(t, "rows", p.queues(), "async=3")
}
