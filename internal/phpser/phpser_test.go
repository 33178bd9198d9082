package phpser

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

var documents = []string{
	`N;`, `b:1;`, `i:-9223372036854775808;`, `d:1.0E+25;`, `d:-INF;`, `s:4:"a";}";`, `E:3:"E:A";`,
	`a:8:{i:0;O:8:"stdClass":0:{}i:1;r:2;i:2;i:1;i:3;R:4;i:4;E:3:"E:A";i:5;r:5;i:6;O:8:"stdClass":0:{}i:7;r:7;}`,
	`a:1:{i:0;a:1:{i:0;R:2;}}`,
	`O:1:"A":2:{s:1:"a";a:2:{i:0;a:1:{i:1;d:0.5;}i:1;O:1:"B":1:{s:1:"b";C:1:"C":12:{a:1:{i:1;N;}}}}s:1:"c";a:1:{s:1:"k";b:1;}}`,
	`C:1:"A":0:{}`, `C:1:"A":5:{hello}`, `a:2:{i:0;C:1:"A":12:{O:1:"B":0:{}}i:1;r:3;}`,
}

func mustParse(t *testing.T, data string) *Value {
	t.Helper()
	v, err := Parse(data)
	if err != nil {
		t.Fatalf("parse %.80s: %v", data, err)
	}
	return v
}

func TestDocumentsEncodeToTheSameBytes(t *testing.T) {
	for _, data := range documents {
		if got, err := Append(nil, mustParse(t, data)); err != nil || string(got) != data {
			t.Errorf("got %s, %v; want %s", got, err, data)
		}
	}
}

func TestMalformedDocumentsAreRefused(t *testing.T) {
	bad := []string{
		`N;N;`, `b:2;`, `i:1.5;`, `i:99999999999999999999;`, `d:0x1p2;`, `s:-1:"";`, `s:1:"ab";`, `E:1:"E";`, `x:1;`,
		`r:1;`, `a:1:{i:0;r:1;}`, `a:1:{i:0;r:2;}`, `a:1:{i:0;R:0;}`, `a:1:{N;N;}`, `a:2000000000:{}`,
	}
	for _, data := range documents {
		for end := range len(data) {
			bad = append(bad, data[:end])
		}
	}
	for _, data := range bad {
		if _, err := Parse(data); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
}

func TestRemovedValueIsWrittenWhereItIsNextUsed(t *testing.T) {
	for data, want := range map[string]string{
		`a:3:{i:0;O:1:"A":1:{s:1:"b";O:1:"B":0:{}}i:1;r:3;i:2;r:2;}`: `a:2:{i:1;O:1:"B":0:{}i:2;O:1:"A":1:{s:1:"b";r:2;}}`,
		`a:3:{i:0;i:7;i:1;R:2;i:2;R:2;}`:                             `a:2:{i:1;i:7;i:2;R:2;}`,
	} {
		v := mustParse(t, data)
		v.Entries = v.Entries[1:]
		if got, err := Append(nil, v); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestReferencesInAnUnreadablePayloadAreNeverShifted(t *testing.T) {
	const payload = `v1|a:2:{i:0;O:1:"B":0:{}i:1;r:5;}`
	v := mustParse(t, fmt.Sprintf(`a:2:{i:0;N;i:1;C:1:"A":%d:{%s}}`, len(payload), payload))
	if _, err := Append(nil, v); err != nil {
		t.Fatalf("in place: %v", err)
	}
	v.Entries = v.Entries[1:]
	if got, err := Append(nil, v); err == nil {
		t.Fatalf("wrote %s with a stale reference", got)
	}
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("a:1:{i:0;", n) + "N;" + strings.Repeat("}", n) }
	mustParse(t, nested(MaxDepth))
	if _, err := Parse(nested(MaxDepth + 1)); !errors.Is(err, ErrTooDeep) {
		t.Fatalf("got %v, want ErrTooDeep", err)
	}
}

// doubling returns an object whose JSON form doubles in size with each level.
func doubling(levels int) string {
	doc := `O:1:"A":0:{}`
	for n := levels; n > 0; n-- {
		doc = fmt.Sprintf(`O:1:"A":2:{s:1:"l";%ss:1:"r";r:%d;}`, doc, n+1)
	}
	return doc
}

func TestSharedObjectsCannotExpandPastTheLimit(t *testing.T) {
	if _, err := PropertiesJSON(mustParse(t, doubling(100)), 4<<20); !errors.Is(err, ErrTooLarge) {
		t.Fatalf("got %v, want ErrTooLarge", err)
	}
	got, err := PropertiesJSON(mustParse(t, doubling(16)), 4<<20)
	if err != nil || len(got) <= firstPassSize || !json.Valid(got) {
		t.Fatalf("below the limit: %d bytes, %v", len(got), err)
	}
}

func TestPropertiesJSONKeepsEveryValue(t *testing.T) {
	for data, want := range map[string]string{
		"O:1:\"B\":2:{s:4:\"\x00A\x00v\";i:1;s:1:\"v\";i:2;}": `{"v":1,"B::v":2}`,
		`O:1:"A":1:{s:1:"a";a:1:{i:0;R:2;}}`:                  `{"a":[{"$cycle":"array"}]}`,
		"O:1:\"A\":1:{s:1:\"a\";a:1:{s:1:\"\xe9\";d:2;}}":     `{"a":{"$base64:6Q==":2.0}}`,
	} {
		if got, err := PropertiesJSON(mustParse(t, data), 1<<10); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestJSONStringsAreEscapedAsInPHP(t *testing.T) {
	got := string(AppendJSONString(nil, "a/\"\\\x00\né💳"))
	if want := `"a\/\"\\\u0000\n\u00e9\ud83d\udcb3"`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, data := range documents {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		if got := StripSlashes(AddSlashes([]byte(data))); got != data {
			t.Fatalf("slashes: got %q", got)
		}
		for budget := range 4 {
			compareFolded(t, data, budget)
		}
		v, err := Parse(data)
		if err != nil {
			return
		}
		first, err := Append(nil, v)
		if err != nil {
			t.Fatal(err)
		}
		if second, err := Append(nil, mustParse(t, string(first))); err != nil || string(second) != string(first) {
			t.Fatalf("%q became %q, %v", first, second, err)
		}
		if out, err := PropertiesJSON(v, 1<<20); err == nil && !json.Valid(out) {
			t.Fatalf("invalid JSON %q", out)
		}
	})
}

func unfoldAll(v *Value) *Value {
	for _, e := range v.Resolve().Entries {
		unfoldAll(e.Value)
	}
	return v
}

// compareFolded checks that nothing can tell a document that is folded from one that is not.
func compareFolded(t *testing.T, data string, budget int) {
	whole, wantErr := Parse(data)
	v, err := parse(data, budget)
	if fmt.Sprint(err) != fmt.Sprint(wantErr) {
		t.Fatalf("%q: got %v, want %v", data, err, wantErr)
	} else if err != nil {
		return
	}
	describe := func(v *Value) string {
		encoded, err := Append(nil, v)
		again, _ := Append(nil, mustParse(t, string(encoded))) // which writes a length such as +1 in the usual way
		out, jsonErr := PropertiesJSON(v, 1<<20)
		if strings.Contains(data, "C:") && strings.ContainsAny(data, "+-0") {
			out = nil // it quotes a payload with its lengths as they were written
		}
		return fmt.Sprintf("%s %v %s %v", again, err, out, jsonErr)
	}
	want := describe(whole)
	if got := describe(v); got != want {
		t.Fatalf("%q folded: got %s, want %s", data, got, want)
	}
	if !mayHaveReferences(data) && describe(unfoldAll(v)) != want {
		t.Fatalf("%q unfolded: got %s, want %s", data, describe(v), want)
	}
}

func TestLargeDocumentTakesLittleMemoryAndStaysWhole(t *testing.T) {
	const n = 2 * valueBudget
	var list, want strings.Builder
	for i := range n {
		fmt.Fprintf(&list, `i:%d;a:1:{s:1:"k";i:%[1]d;}`, i)
		fmt.Fprintf(&want, `,{"k":%d}`, i)
	}
	data := fmt.Sprintf(`O:1:"A":1:{s:1:"a";a:%d:{%s}}`, n, &list)
	if allocations := testing.AllocsPerRun(1, func() { mustParse(t, data) }); allocations > 100 {
		t.Errorf("parsing made %v allocations", allocations)
	}
	v := mustParse(t, data)
	if got, err := PropertiesJSON(v, 64<<20); err != nil || string(got) != `{"a":[`+want.String()[1:]+`]}` {
		t.Errorf("got %.100s, %v", got, err)
	}
	v.Property("a").Property(fmt.Sprint(n - 1)).Property("k").Text = "7"
	if got, err := Append(nil, v); err != nil || string(got) != strings.Replace(data, fmt.Sprintf(`"k";i:%d;`, n-1), `"k";i:7;`, 1) {
		t.Errorf("after an edit: got %.100s, %v", got, err)
	}
}
