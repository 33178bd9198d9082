package envelope

import (
	"strings"
	"testing"
	"time"
)

// The vectors follow from the rules of Symfony's SigningSerializer, for the secret s3cret.
func TestSignatureVectors(t *testing.T) {
	for _, c := range []struct{ body, headers, want string }{
		{`{"n":1}`, `[]`, "8f0119179f72a1ee1ddd6ea193d72c5430227f4ecb9255eaa54499b96559c4ad"},
		{`abc`, `[]`, "v2:0ae5fc9a60f86bb0c03a880dbd806aa0ee497189681d6b85117d9256b3d8eb0c"},
		{`{"n":1}`, `{"type":"App\\Ping","X-Message-Stamp-A":"[]","Content-Type":"x"}`, "v2:3ab0567b3fd62ed8c2a53181b2463e5743e6342944a10b146fd1b2a06ee8d4c5"},
	} {
		h, _ := parseHeaders(c.headers)
		if got := sign("s3cret", strings.HasPrefix(c.want, v2Prefix), c.body, h); got != c.want {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}

func TestTrustNeverGrowsOnTheWay(t *testing.T) {
	secrets := []string{"new", "old"}
	plain, signing, failures := Signing{Secrets: secrets}, Signing{Secrets: secrets, Required: true}, Signing{Secrets: secrets, Required: true, Failures: true}
	const refused = trust(-1)
	for from, want := range map[trust][3]trust{
		unknown:    {unknown, refused, unverified},
		unverified: {unknown, refused, unverified},
		bodyOnly:   {bodyOnly, refused, unverified},
		trusted:    {trusted, trusted, trusted},
	} {
		for i, to := range []Signing{plain, signing, failures} {
			h, _ := parseHeaders(`{"type":"A"}`)
			if from == unverified {
				h.set(trustHeader, "unverified")
			}
			if from != unknown {
				h.set(signatureHeader, sign("old", from != bodyOnly, "{}", h))
			}
			e, _ := Decode(Encoded{Body: "{}", Headers: h.String()})
			if err := e.Verify(plain); err != nil || e.trust != from {
				t.Fatalf("trust %d was read as %d: %v", from, e.trust, err)
			}
			e.StampRetry(Error{Message: "boom"}, time.Second, time.Now())
			got := refused
			if m, err := e.Encode(to); err == nil {
				e, _ = Decode(m)
				to.Secrets = secrets[:1]
				if err := e.Verify(to); err != nil {
					t.Errorf("trust %d to transport %d: %v", from, i, err)
				}
				got = e.trust
			}
			if got != want[i] {
				t.Errorf("trust %d became %d in transport %d, want %d", from, got, i, want[i])
			}
		}
	}
}
