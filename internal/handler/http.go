package handler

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
	"msgctl/internal/inbox"
)

const (
	httpErrorClass = `Msgctl\HttpError`
	dialTimeout    = 5 * time.Second
	// The status alone gives the verdict. The body is read within these
	// limits, so that an error can quote it and the connection can be reused.
	maxReplyRead  = 64 << 10
	replyPatience = time.Second
	maxRetryAfter = 24 * time.Hour
)

// httpHandler posts each payload. Errors never quote its URL, which may hold a token.
type httpHandler struct {
	url     *url.URL
	signers []*webhooks.Webhook // one for each secret, so that a secret can be changed without a gap
	client  *http.Client
	broken  *brokenConnections
}

func newHTTP(settings *config.Handler, opts Options) (_ Handler, err error) {
	h := &httpHandler{broken: newBrokenConnections()}
	if h.url, err = url.Parse(strings.TrimSpace(settings.Text)); err != nil || h.url.Host == "" || h.url.Scheme != "http" && h.url.Scheme != "https" {
		return nil, fmt.Errorf("%s: not an HTTP URL: write it as in https://example.com/hook", settings.Source)
	}
	for secret := range strings.FieldsSeq(strings.ReplaceAll(cmp.Or(opts.HTTPSecret, settings.Secret), ",", " ")) {
		signer, err := webhooks.NewWebhook(secret)
		if err != nil {
			return nil, errors.New("the secret of the http handler is not base64: make one with echo whsec_$(openssl rand -base64 32)")
		}
		h.signers = append(h.signers, signer)
	}
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.MaxResponseHeaderBytes, t.DisableCompression = 0, opts.Slots, maxReplyRead, true
	h.client = &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return h, nil
}

func (h *httpHandler) Check(context.Context) error           { return nil }
func (h *httpHandler) Start(context.Context, Workload) error { return nil }
func (h *httpHandler) Trim(int)                              {}
func (h *httpHandler) Close()                                { h.client.CloseIdleConnections() }

func (h *httpHandler) Handle(ctx context.Context, r *Request) (Result, error) {
	if strings.ContainsFunc(r.Type+r.Transport, unicode.IsControl) {
		return failure(Fail, refusedClass, "its type or transport holds a control character, so it cannot be a header: use a worker handler"), nil
	}
	return h.broken.run(r, func() (Result, error) { return h.post(ctx, r) })
}

func (h *httpHandler) post(ctx context.Context, r *Request) (Result, error) {
	var connected, resent atomic.Bool
	limited, cancel := context.WithCancel(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	defer cancel()
	request, err := http.NewRequestWithContext(limited, http.MethodPost, h.url.String(), bytes.NewReader(r.Payload))
	if err != nil {
		return Result{}, fmt.Errorf("%w: correct the URL", ErrCannotStart)
	}
	// net/http sends the request again for each idle connection that breaks. We
	// allow that once, which is enough if a connection had merely gone stale.
	request.GetBody = func() (io.ReadCloser, error) {
		if resent.Swap(true) {
			return nil, errors.New("the connection broke twice")
		}
		return io.NopCloser(bytes.NewReader(r.Payload)), nil
	}
	h.setHeaders(request.Header, r)
	response, err := h.client.Do(request)
	switch {
	case err == nil:
	case !connected.Load(): // also when it is our own time-out that ends the wait
		return failure(Unavailable, httpErrorClass, "cannot reach %s: %v", h.url.Host, errors.Unwrap(err)), nil
	case ctx.Err() != nil:
		return Result{}, ctx.Err()
	default:
		result := failure(Unavailable, httpErrorClass, "%s gave no answer: %v", h.url.Host, errors.Unwrap(err))
		result.BrokeOff = true
		return result, nil
	}
	defer time.AfterFunc(replyPatience, cancel).Stop()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyRead))
	_ = response.Body.Close()
	return judge(response, h.mask(string(body))), nil
}

func (h *httpHandler) setHeaders(header http.Header, r *Request) {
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
func (h *httpHandler) sign(header http.Header, id string, payload []byte) {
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
func (h *httpHandler) mask(reply string) string {
	const shortest = 4 // that could be a secret
	password, _ := h.url.User.Password()
	parts := strings.FieldsFunc(h.url.RequestURI()+"/"+h.url.Path+"/"+password, func(r rune) bool { return strings.ContainsRune("/?&=", r) })
	for _, part := range slices.Concat(slices.Concat(slices.Collect(maps.Values(h.url.Query()))...), parts) {
		if len(part) >= shortest {
			reply = strings.ReplaceAll(reply, part, config.Masked)
		}
	}
	return reply
}

func judge(response *http.Response, body string) Result {
	verdict, detail := Retry, strings.TrimSpace(body[:min(len(body), tailSize)])
	switch status := response.StatusCode; {
	case status/100 == 2:
		return Result{Verdict: Ack}
	case status/100 == 3:
		detail = "redirects are not followed: give the handler the final URL"
	case status == http.StatusUnprocessableEntity:
		verdict = Fail
	case slices.Contains([]int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}, status):
		verdict = Unavailable
	}
	result := failure(verdict, httpErrorClass, "%s", strings.TrimSuffix(fmt.Sprintf("HTTP %d: %s", response.StatusCode, detail), ": "))
	result.Error.Code = strconv.Itoa(response.StatusCode)
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 64); err == nil {
		result.Delay = new(time.Duration(min(seconds, uint64(maxRetryAfter.Seconds()))) * time.Second)
	} else if at, err := http.ParseTime(after); err == nil {
		result.Delay = new(min(max(time.Until(at), 0), maxRetryAfter))
	}
	return result
}
