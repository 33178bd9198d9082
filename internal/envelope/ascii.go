package envelope

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// InASCII returns a message in a form that means the same to Symfony, and that a database of any encoding can store.
func InASCII(m Encoded, signing Signing) (Encoded, error) {
	m.Headers = JSONInASCII(m.Headers)
	if isASCII(m.Body) {
		return m, nil
	}
	e, err := Decode(m)
	if err == nil {
		err = e.Verify(signing)
	}
	switch {
	case err != nil:
		return m, err
	case e.encoding == PHP:
		m.Body = base64.StdEncoding.EncodeToString([]byte(m.Body)) // PhpSerializer decodes a body in base64
	case e.encoding == JSON:
		m.Body = JSONInASCII(m.Body)
	default:
		return m, errors.New("only the application can encode it")
	}
	if err := e.seal(m.Body, e.headers, signing, true); err != nil {
		return m, err
	}
	m.Headers = e.headers.String()
	return m, CheckSize(len(m.Body) + len(m.Headers))
}

// AsideInASCII is InASCII for a message that has been set aside. TakeBack undoes it.
func AsideInASCII(m Encoded) Encoded {
	if h, err := parseHeaders(m.Headers); err == nil && !isASCII(m.Body) {
		h.set(base64Note, "1")
		m = Encoded{Body: base64.StdEncoding.EncodeToString([]byte(m.Body)), Headers: h.String()}
	}
	return Encoded{Body: m.Body, Headers: JSONInASCII(m.Headers)}
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// JSONInASCII writes all but ASCII as \u escapes. In JSON text, such characters stand only inside strings.
func JSONInASCII(text string) string {
	out := make([]byte, 0, len(text))
	for _, r := range text {
		if r < utf8.RuneSelf {
			out = append(out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out)
}
