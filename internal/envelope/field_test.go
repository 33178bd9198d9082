package envelope

import (
	"strings"
	"testing"

	"msgctl/internal/phpser"
)

const fieldsPayload = `{"n":7, "price":1.5,"gift":false,"note":null,"to":"a@b","at":"2030-01-01T08:00:00+02:00","ref":"0190a8f0-1111-7000-8000-000000000000","items":[{"sku":"x"}],` +
	`"id":{"$class":"App\\OrderId","value":{"$class":"Symfony\\Component\\Uid\\UuidV7","uid":"u-1"}},"tier":{"$enum":"App\\Tier","case":"Gold"}}`

func withFields(t *testing.T, encoding Encoding) *Envelope {
	t.Helper()
	e, err := New(encoding, `App\Order`, []byte(fieldsPayload))
	if err != nil {
		t.Fatal(err)
	}
	return mustDecode(t, mustEncode(t, e))
}

func TestFieldsReadAlikeInBothEncodings(t *testing.T) {
	for _, encoding := range []Encoding{PHP, JSON} {
		e := withFields(t, encoding)
		for path, want := range map[string]string{
			"n": "7", "gift": "false", "note": "", "note.x": "", "items.0.sku": "x", "id": "u-1", "id.value.uid": "u-1", "tier": "Gold",
			"nope": "missing", "n.x": "missing", "items.1": "missing",
		} {
			got, found := e.Field(path)
			if !found {
				got = "missing"
			}
			equal(t, string(encoding)+" "+path, got, want)
		}
	}
}

func TestSetFieldKeepsItsTypeAndAllOtherBytes(t *testing.T) {
	for _, c := range []struct{ path, value, json, php string }{
		{"n", "-12", `"n":7>"n":-12`, `i:7;>i:-12;`},
		{"price", "2", `1.5>2.0`, `d:1.5;>d:2;`},
		{"gift", "true", `false>true`, `b:0;>b:1;`},
		{"to", `42"`, `"a@b">"42\""`, `s:3:"a@b">s:3:"42""`},
		{"items.0.sku", "yy", `"x">"yy"`, `s:1:"x">s:2:"yy"`},
		{"id", "u-2", `u-1>u-2`, `u-1>u-2`},
	} {
		for encoding, change := range map[Encoding]string{JSON: c.json, PHP: phpser.AddSlashes([]byte(c.php))} {
			e := withFields(t, encoding)
			before, after, _ := strings.Cut(change, ">")
			want := strings.Replace(mustEncode(t, e).Body, before, after, 1)
			equal(t, "error", e.SetField(c.path, c.value), nil)
			equal(t, string(encoding)+" "+c.path, mustEncode(t, e).Body, want)
		}
	}
}

func TestSetFieldRefusesWhatSymfonyCouldNotDecode(t *testing.T) {
	for _, c := range [][3]string{
		{"nope", "1", "has no field"}, {"n", "1.5", "a whole number"}, {"price", "NaN", "a number"}, {"gift", "1", "true or false"},
		{"note", "x", "null"}, {"items", "x", "single value"}, {"tier", "Silver", "single value"}, {"to", "\xff", "UTF-8"}, {"at", "soon", "a date"}, {"ref", "0190a8f0-1111", "a UUID"},
	} {
		for _, encoding := range []Encoding{PHP, JSON} {
			if err := withFields(t, encoding).SetField(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
				t.Errorf("%s %s: got %v, want %q", encoding, c[0], err, c[2])
			}
		}
	}
}
