// Package http is the handler that posts each payload to a URL.
package http

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
)

const (
	errorClass = `Msgctl\HttpError`
	// defaultTimeout is needed by this kind alone, since its wait is on the network and not on the user's own process.
	defaultTimeout = 30 * time.Second
	dialTimeout    = 5 * time.Second
	// The status alone gives the verdict. The body is read within these
	// limits, so that an error can quote it and the connection can be reused.
	maxReplyRead  = 64 << 10
	replyPatience = time.Second
	maxQuoted     = 2 << 10
	maxRetryAfter = 24 * time.Hour
)

// Handler posts each payload. Errors never quote its URL, which may hold a token.
type Handler struct {
	url     *url.URL
	signers []*webhooks.Webhook // one for each secret, so that a secret can be changed without a gap
	client  *http.Client
}

// New checks the settings. secrets overrides the one among them.
func New(settings *config.Handler, secrets string, slots int) (*Handler, error) {
	address, err := url.Parse(strings.TrimSpace(settings.Text))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%s: not an HTTP URL: write it as in https://example.com/hook", settings.Source)
	}
	h := &Handler{url: address}
	for secret := range strings.FieldsSeq(strings.ReplaceAll(cmp.Or(secrets, settings.Secret), ",", " ")) {
		signer, err := webhooks.NewWebhook(secret)
		if err != nil {
			return nil, errors.New("the secret of the http handler is not base64: make one with echo whsec_$(openssl rand -base64 32)")
		}
		h.signers = append(h.signers, signer)
	}
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 0, slots
	t.MaxResponseHeaderBytes, t.DisableCompression = maxReplyRead, true
	h.client = &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return h, nil
}

// Traits implements handler.Handler.
func (h *Handler) Traits() handler.Traits { return handler.Traits{Timeout: defaultTimeout} }

// Check has nothing to do, since a server that is down is an outage.
func (h *Handler) Check(context.Context) error { return nil }

// Close implements handler.Handler.
func (h *Handler) Close() { h.client.CloseIdleConnections() }

// Handle implements handler.Handler.
func (h *Handler) Handle(abort context.Context, r *handler.Request) handler.Result {
	if strings.ContainsFunc(r.Type+r.Transport, unicode.IsControl) {
		return handler.Failure(handler.Fail, handler.RefusedClass,
			"its type or transport holds a control character, so it cannot be a header: use a worker handler")
	}
	ctx, end := r.Begin(abort)
	defer end()
	var connected, resent atomic.Bool
	limited, cancel := context.WithCancel(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	defer cancel()
	request, err := http.NewRequestWithContext(limited, http.MethodPost, h.url.String(), bytes.NewReader(r.Payload))
	if err != nil {
		return handler.Failure(handler.Unavailable, errorClass, "no request can be made of the URL: correct it")
	}
	// net/http sends the request again for each idle connection that breaks. We
	// allow that once, which is enough if a connection had merely gone stale.
	request.GetBody = func() (io.ReadCloser, error) {
		again := resent.Swap(true)
		if again {
			return nil, errors.New("the connection broke twice")
		}
		return io.NopCloser(bytes.NewReader(r.Payload)), nil
	}
	h.setHeaders(request.Header, r)
	response, err := h.client.Do(request)
	switch {
	case err == nil:
	case !connected.Load(): // also when it is our own time-out that ends the wait
		return handler.Failure(handler.Unavailable, errorClass, "cannot reach %s: %v", h.url.Host, errors.Unwrap(err))
	case ctx.Err() != nil:
		return handler.Interrupted(ctx)
	default:
		verdict := handler.Unavailable
		if h.isWell(abort) {
			verdict = r.VerdictOnBreak()
		}
		return handler.Failure(verdict, errorClass, "%s gave no answer: %v", h.url.Host, errors.Unwrap(err))
	}
	defer time.AfterFunc(replyPatience, cancel).Stop()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyRead))
	_ = response.Body.Close()
	return judge(response, h.mask(string(body)))
}

// isWell reports whether the server answers a HEAD request, with whatever status.
func (h *Handler) isWell(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, h.url.String(), nil)
	if err != nil {
		return false
	}
	request.Header.Set("User-Agent", "msgctl")
	request.Close = true // or the next message that breaks off would be sent twice, as on a stale connection
	response, err := h.client.Do(request)
	if err == nil {
		_ = response.Body.Close()
	}
	return err == nil
}

func (h *Handler) setHeaders(header http.Header, r *handler.Request) {
	id := r.Entry.ID
	if id == "" {
		id = inbox.StoredID(cmp.Or(r.MessageID, rand.Text()))
	}
	if id != strings.TrimSpace(id) { // HTTP would trim it, and the signature would not match
		id = url.PathEscape(id)
	}
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "msgctl")
	for name, value := range map[string]string{"traceparent": r.Trace.Parent, "tracestate": r.Trace.State} {
		if value != "" {
			header.Set(name, value)
		}
	}
	header.Set("Idempotency-Key", id)
	header.Set("Message-Type", r.Type)
	header.Set("Message-Transport", r.Transport)
	header.Set("Message-Attempt", strconv.Itoa(r.Attempt))
	h.sign(header, id, r.Payload)
}

// sign sets the headers of Standard Webhooks.
func (h *Handler) sign(header http.Header, id string, payload []byte) {
	if strings.Contains(id, ".") { // which separates the parts of what is signed
		id = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(id)))
	}
	now := time.Now()
	header.Set(webhooks.HeaderWebhookID, id)
	header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	var signatures []string
	for _, signer := range h.signers {
		signature, _ := signer.Sign(id, now, payload) // it cannot fail
		signatures = append(signatures, signature)
	}
	if len(signatures) > 0 {
		header.Set(webhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	}
}

// mask hides what a reply echoes of the URL.
func (h *Handler) mask(reply string) string {
	const shortest = 4 // that could be a secret
	password, _ := h.url.User.Password()
	isSeparator := func(r rune) bool { return strings.ContainsRune("/?&=", r) }
	parts := strings.FieldsFunc(h.url.RequestURI()+"/"+h.url.Path+"/"+password, isSeparator)
	for _, part := range slices.Concat(slices.Concat(slices.Collect(maps.Values(h.url.Query()))...), parts) {
		if len(part) >= shortest {
			reply = strings.ReplaceAll(reply, part, config.Masked)
		}
	}
	return reply
}

var outageStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

func judge(response *http.Response, body string) handler.Result {
	verdict, detail := handler.Retry, strings.TrimSpace(body[:min(len(body), maxQuoted)])
	switch status := response.StatusCode; {
	case status/100 == 2:
		return handler.Result{Verdict: handler.Ack}
	case status/100 == 3:
		detail = "redirects are not followed: give the handler the final URL"
	case status == http.StatusUnprocessableEntity:
		verdict = handler.Fail
	case slices.Contains(outageStatuses, status):
		verdict = handler.Unavailable
	}
	text := strings.TrimSuffix(fmt.Sprintf("HTTP %d: %s", response.StatusCode, detail), ": ")
	result := handler.Failure(verdict, errorClass, "%s", text)
	result.Error.Code = strconv.Itoa(response.StatusCode)
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 64); err == nil {
		result.Delay = new(time.Duration(min(seconds, uint64(maxRetryAfter.Seconds()))) * time.Second)
	} else if at, err := http.ParseTime(after); err == nil {
		result.Delay = new(min(max(time.Until(at), 0), maxRetryAfter))
	}
	return result
}
