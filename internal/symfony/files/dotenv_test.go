package files

import (
	"strings"
	"testing"
)

func readDotenv(text string) *environment { return readDotenvIn(false, text) }

func readDotenvIn(deferred bool, text string) *environment {
	e := &environment{deferred: deferred, files: map[string]variable{}, real: func(string) (string, bool) { return "", false }}
	e.readDotenv(".env", text)
	e.files = e.resolved()
	return e
}

func TestMalformedLineSpoilsOnlyItsVariable(t *testing.T) {
	for line, want := range map[string]string{
		`A = 1`:            `space before "="`,
		`A= 1`:             `space after "="`,
		`A=two words`:      "put it in quotes",
		`A="open`:          "never closed",
		`A=${B`:            "never closed",
		`A=${B:-$C}`:       "plain default",
		`A: 1`:             "not of the form",
		"\u00a0A=1":        "not of the form",
		"\uFEFFexport A=1": "not of the form",
		`A=$(id)`:          "runs a command",
	} {
		for _, deferred := range []bool{false, true} {
			e := readDotenvIn(deferred, "\n"+line+"\nUSES=$A\nFINE=1")
			for _, name := range []string{"A", "USES"} {
				if err := e.files[name].err; err == nil || !strings.Contains(err.Error(), ".env:2: A") || !strings.Contains(err.Error(), want) {
					t.Errorf("%s: %s has %v, want %q", line, name, err, want)
				}
			}
			if fine := e.files["FINE"]; fine.value != "1" || fine.source != ".env:4" {
				t.Errorf("%s: the next variable is %+v", line, fine)
			}
		}
	}
}

func TestVariablesCannotMultiplyWithoutEnd(t *testing.T) {
	if err := readDotenv("A=x\n" + strings.Repeat("A=$A$A\n", 25)).files["A"].err; err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Fatalf("got %v", err)
	}
}

func TestCircleOfReferencesIsNamed(t *testing.T) {
	if err := readDotenvIn(true, "A=$B\nB=$A").files["A"].err; err == nil || !strings.Contains(err.Error(), "circle") {
		t.Fatalf("got %v", err)
	}
}

func TestVersionDecidesWhenReferencesAreFilledIn(t *testing.T) {
	for version, want := range map[string]bool{
		"v5.4.53": false, "v6.4.33": false, "v6.4.34": true, "6.4": true, "v7.3.9": false, "v7.4.5": false, "v7.4.6": true,
		"v8.0.5": false, "v8.0.6": true, "v8.1.0": true, "dev-main": true, "": true,
	} {
		if got := defersReferences(version); got != want {
			t.Errorf("%q: got %v", version, got)
		}
	}
}

func FuzzDotenv(f *testing.F) {
	f.Add("A='x'\"$A\\\"\"y # z\nexport B=${A:-d}")
	f.Fuzz(func(t *testing.T, text string) {
		readDotenvIn(true, text)
		if strings.ContainsAny(text, "'\r") {
			readDotenv(text) // must end, and not panic
		} else if got := readDotenv("A='" + text + "'").files["A"]; got.value != text {
			t.Fatalf("single quotes gave %+v", got)
		}
	})
}
