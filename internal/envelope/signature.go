package envelope

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	signatureHeader = "Body-Sign"
	algorithmHeader = "Sign-Algo"
	trustHeader     = "Sign-Trust"
	v2Prefix        = "v2:"
)

var (
	errNoSecret  = errors.New("the message is signed, and msgctl has no secret: set APP_SECRET, or serializer.signing_secret")
	errUntrusted = errors.New("the transport takes only messages with a full v2 signature, and this one has none: " +
		"dispatch it again from a producer that signs")
)

// Signing is what one transport does about signatures. It matches Symfony's SigningSerializer.
type Signing struct {
	Secrets  []string // the first secret signs, and any of them may verify
	Required bool     // sign: true
	Failures bool     // it is a failure transport, and so takes what was never verified too
}

// trust is what is known of where a message comes from.
type trust int

const (
	unknown    trust = iota
	unverified       // signed only so that a failure transport takes it
	bodyOnly         // signed by Symfony's first scheme, which covers no header
	trusted
	ours // we have just made it
)

// Verify checks the signature, and that there is one if it is required. Only
// after that can a signed message be changed.
func (e *Envelope) Verify(s Signing) error {
	given := e.headers.get(signatureHeader)
	if e.headers.has(signatureHeader) {
		v2 := strings.HasPrefix(given, v2Prefix)
		switch valid := func(secret string) bool {
			return hmac.Equal([]byte(given), []byte(sign(secret, v2, e.body, e.headers)))
		}; {
		case len(s.Secrets) == 0:
			return errNoSecret
		case !slices.ContainsFunc(s.Secrets, valid):
			return errors.New("the signature is not valid: the message was changed, or its secret is not among ours")
		case !v2:
			e.trust = bodyOnly
		case e.headers.has(trustHeader):
			e.trust = unverified
		default:
			e.trust = trusted
		}
	}
	return e.Admits(s)
}

// Admits reports why a transport with these settings would refuse the message. Verify must have been called first.
func (e *Envelope) Admits(s Signing) error {
	if s.Required && e.trust < trusted && (!s.Failures || e.trust != unverified) {
		return errUntrusted
	}
	return nil
}

// seal signs a body and its headers for a transport, never with more trust than the message came with.
func (e *Envelope) seal(body string, h *headers, to Signing, changed bool) error {
	signed := h.has(signatureHeader)
	switch {
	case to.Required && !to.Failures && e.trust < trusted:
		return errUntrusted
	case signed && e.trust == unknown && changed:
		return errNoSecret
	case signed && e.trust == unknown:
		return nil
	case !to.Required && (e.trust == unknown || e.trust == ours):
		return nil
	case !to.Required && e.trust == unverified:
		h.remove(signatureHeader, algorithmHeader, trustHeader)
		return nil
	case len(to.Secrets) == 0:
		return errors.New("the transport takes only signed messages, and msgctl has no secret: set APP_SECRET, or serializer.signing_secret")
	case to.Required && e.trust < trusted:
		h.set(trustHeader, "unverified")
	}
	h.set(signatureHeader, sign(to.Secrets[0], to.Required || e.trust != bodyOnly, body, h))
	h.set(algorithmHeader, "sha256")
	return nil
}

func sign(secret string, v2 bool, body string, h *headers) string {
	if !v2 {
		return mac(secret, body)
	}
	names := h.withPrefix(stampHeaderPrefix)
	for _, name := range []string{typeHeader, trustHeader} {
		if h.has(name) {
			names = append(names, name)
		}
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	// This is PHP's serialization of [body, headers].
	rest := fmt.Sprintf(`";i:1;a:%d:{`, len(names))
	for _, name := range names {
		rest += fmt.Sprintf(`s:%d:"%s";s:%d:"%s";`, len(name), name, len(h.get(name)), h.get(name))
	}
	return v2Prefix + mac(mac(secret, v2Prefix), fmt.Sprintf(`a:2:{i:0;s:%d:"`, len(body)), body, rest+"}}")
}

func mac(key string, parts ...string) string {
	h := hmac.New(sha256.New, []byte(key))
	for _, part := range parts {
		_, _ = io.WriteString(h, part)
	}
	return hex.EncodeToString(h.Sum(nil))
}
