package sql

import (
	"strings"
	"testing"
)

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
