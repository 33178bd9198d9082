package pg_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/testenv/fixture"
)

func TestProbeTellsAServerThatIsUnwell(t *testing.T) {
	p := fixture.Bare(t, "")
	for _, c := range []struct {
		change func() error
		want   string
	}{
		{func() error { return nil }, ""},
		{func() error { return p.Server.SetReadOnly(true) }, "read-only"},
		{func() error { return p.Server.SetReadOnly(false) }, ""},
		{func() error { return p.Server.Exec("postgres", "ALTER ROLE app SET temp_file_limit = 0") }, ""}, // which is a limit of the role
		{func() error { p.Server.Stop(); return nil }, "cannot reach"},
	} {
		fixture.Must(t, c.change())
		if err := p.Main.Probe(t.Context()); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Fatalf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnyTextSurvivesAsALiteral(t *testing.T) {
	p := fixture.Bare(t, "")
	pieces := []string{"'", `\`, `"`, "$$", "--", ";", "\n", "\x00", "\xff", "é", "a", strings.Repeat("x", 150)}
	for seed := range uint64(300) {
		random, text := rand.New(rand.NewPCG(seed, 0)), ""
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		var got string
		fixture.Must(t, p.Main.Read(t.Context(), func(tx pgx.Tx) error {
			return tx.QueryRow(t.Context(), "SELECT "+pg.Literal(pg.Storable(text))).Scan(&got)
		}))
		if got != pg.Storable(text) || len(pg.Indexable(text)) > 600 || pg.Indexable(text) == pg.Indexable(text+"y") {
			t.Fatalf("seed %d: %q became %q", seed, text, got)
		}
	}
}
