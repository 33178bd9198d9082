package phpser

import (
	"bytes"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// needsSlash is a table for the same reason as needsJSONSlash.
var needsSlash = [256]uint8{0: 1, '\'': 1, '"': 1, '\\': 1}

// AddSlashes is PHP's addslashes.
func AddSlashes(data []byte) string {
	size := len(data)
	for _, special := range []byte("\x00'\"\\") {
		size += bytes.Count(data, []byte{special})
	}
	out, n := make([]byte, size), 0
	for _, c := range data {
		out[n] = '\\'
		n += int(needsSlash[c])
		if c == 0 {
			c = '0'
		}
		out[n] = c
		n++
	}
	return unsafe.String(unsafe.SliceData(out), n)
}

// StripSlashes is PHP's stripslashes.
func StripSlashes(s string) string {
	out, n := make([]byte, len(s)), 0
	for i := 0; i < len(s); i, n = i+1, n+1 {
		out[n] = s[i]
		if s[i] != '\\' {
			continue
		}
		i++
		if i == len(s) {
			break
		}
		out[n] = s[i]
		if s[i] == '0' {
			out[n] = 0
		}
	}
	return unsafe.String(unsafe.SliceData(out), n) // a copy would double the memory that a large message takes
}

// AppendJSONString quotes s as PHP's json_encode does by default: slashes are
// escaped and the result is ASCII. Bytes that are not UTF-8 become U+FFFD.
func AppendJSONString(out []byte, s string) []byte { return appendJSONString(out, s, true) }

// AppendJSONText quotes s, which must be UTF-8, and escapes no more than JSON asks for.
func AppendJSONText(out []byte, s string) []byte { return appendJSONString(out, s, false) }

// needsJSONSlash is a table because a PHP body is full of these two bytes, and a branch on them is often mispredicted.
var needsJSONSlash = [256]uint8{'"': 1, '\\': 1}

func appendJSONString(out []byte, s string, likePHP bool) []byte {
	const special, letters = "/\b\f\n\r\t", "/bfnrt"
	out = append(out, '"')
	var buffer [256]byte
	for len(s) > 0 {
		var n uint8
		i := 0
		for ; i < len(s) && n < 250; i++ {
			c := s[i]
			if c < ' ' || likePHP && (c == '/' || c >= utf8.RuneSelf) {
				break
			}
			buffer[n] = '\\'
			n += needsJSONSlash[c]
			buffer[n] = c
			n++
		}
		if i > 0 {
			out, s = append(out, buffer[:n]...), s[i:]
			continue
		}
		r, size := utf8.DecodeRuneInString(s)
		if n := strings.IndexByte(special, s[0]); n >= 0 {
			out = append(out, '\\', letters[n])
		} else if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
			out = appendCodeUnit(appendCodeUnit(out, high), low)
		} else {
			out = appendCodeUnit(out, r)
		}
		s = s[size:]
	}
	return append(out, '"')
}

func appendCodeUnit(out []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(out, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}
