package pg

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// maxIndexed is the longest text that an index gets.
const maxIndexed = 200

// Literal quotes text for SQL, whatever standard_conforming_strings says.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Storable replaces what a text column cannot hold.
func Storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// Indexable is Storable for a column with an index. A long text ends in its hash, so it can still be looked for.
func Indexable(text string) string {
	if len(text) > maxIndexed {
		text = fmt.Sprintf("%s...%x", text[:maxIndexed/2], sha256.Sum256([]byte(text)))
	}
	return Storable(text)
}
