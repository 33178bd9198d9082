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

func TestEndpointThatIsDownCostsNoRetry(t *testing.T) {
	t.Parallel()
	port, err := testenv.FreePort()
	must(t, err)
	p := newProject(t, fastRetries)
	p.seed("async", 1, 3)
	contains(t, p.ok("consume", "async", "--until-empty", "--http", fmt.Sprint("http://127.0.0.1:", port)).all(), "cannot reach", "retried=0 failed=0")
	equal(t, "rows", p.queues(), "async=3")
}

func TestServerThatNeverAnswersHoldsNoSlotForEver(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 0}}}")
	p.seed("async", 1, 2)
	url := p.serve(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "1") {
			<-r.Context().Done()
		}
	})
	contains(t, p.ok("consume", "async", "--until-empty", "--http", url).all(), "handled=1 forwarded=0 retried=0 failed=1", "30s")
}

func TestRequestIsSignedWithEachSecretAndItsIdHasNoDot(t *testing.T) {
	t.Parallel()
	secrets := []string{"whsec_b2xkIHNlY3JldA==", "whsec_bmV3IHNlY3JldA=="}
	p := newProject(t, fastRetries)
	p.setenv("MSGCTL_HTTP_SECRET", strings.Join(secrets, " "))
	p.ok("send", "{}", "--type=a.b", "--transport=async", "--id=order.7")
	url := p.serve(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, secret := range secrets {
			verifier, _ := webhooks.NewWebhook(secret)
			p.note("seen", fmt.Sprint(r.Header.Get("Idempotency-Key"), " ", strings.Contains(r.Header.Get("Webhook-Id"), "."), " ", verifier.Verify(body, r.Header)))
		}
	})
	p.ok("consume", "async", "--until-empty", "--http", url)
	equal(t, "requests", p.lines("seen"), []string{"order.7 false <nil>", "order.7 false <nil>"})
}
