package schema_test

import (
	"strings"
	"testing"

	"msgctl/internal/schema"
	"msgctl/internal/testenv/fixture"
)

func planOf(t *testing.T, p *fixture.Project) *schema.Plan {
	t.Helper()
	plans, err := schema.Plans(p.Config, p.Config.Transports[:1])
	fixture.Must(t, err)
	return plans[0]
}

func TestWhatATransportNeeds(t *testing.T) {
	for name, c := range map[string]struct{ settings, has, lacks string }{
		"its table":                     {"transports: {a: 'doctrine://default?table_name=jobs'}", `"jobs"`, ""},
		"not that of another transport": {"transports: {a: 'doctrine://default', b: 'doctrine://default?table_name=other'}", `"messenger_messages"`, `TABLE "other"`},
		"that of its failure transport": {"{failure_transport: f, transports: {a: 'doctrine://default', f: 'doctrine://default?table_name=dead'}}", `"dead"`, ""},
		"that of its outbox":            {"transports: {a: {dsn: 'redis://127.0.0.1/a', outbox: o}, o: 'doctrine://default?table_name=out'}", `"out"`, ""},
		"its inbox":                     {"transports: {a: {dsn: 'doctrine://default', inbox: {table_name: seen}}}", `"seen"`, ""},
		"a trigger before Symfony 8.1":  {"{symfony_version: '7.4', transports: {a: 'doctrine://default'}}", "CREATE TRIGGER", ""},
		"no trigger from then on":       {"{symfony_version: '8.1', transports: {a: 'doctrine://default'}}", "", "CREATE TRIGGER"},
		"no trigger if nobody listens":  {"transports: {a: 'doctrine://default?use_notify=false'}", "", "CREATE TRIGGER"},
	} {
		script, err := planOf(t, fixture.Offline(t, c.settings)).SQL()
		if err != nil || !strings.Contains(script, c.has) || c.lacks != "" && strings.Contains(script, c.lacks) {
			t.Errorf("%s: want %s and no %s, got %v", name, c.has, c.lacks, err)
		}
	}
}

func TestCheckNamesWhatIsAmissAndSetupMendsWhatItMay(t *testing.T) {
	p := fixture.Bare(t, "transports: {a: 'doctrine://default'}")
	plan := planOf(t, p)
	for _, c := range []struct {
		damage, problem string
		mended          bool
	}{
		{"SELECT", "the msgctl schema is missing", true},
		{"DROP TABLE messenger_inbox", `"messenger_inbox" is missing`, true},
		{"DROP TRIGGER notify_trigger ON messenger_messages", "has no notify_trigger", true},
		{"DROP SCHEMA msgctl CASCADE", "the msgctl schema is missing", true},
		{"ALTER TABLE messenger_messages DROP COLUMN headers", "headers", false},
	} {
		fixture.Must(t, p.Main.Exec(t.Context(), c.damage))
		problems, err := plan.Check(t.Context(), p.Main)
		if err != nil || !strings.Contains(strings.Join(problems, "\n"), c.problem) {
			t.Fatalf("after %s: got %q and %v", c.damage, problems, err)
		}
		_, err = plan.Apply(t.Context(), p.Main)
		problems, _ = plan.Check(t.Context(), p.Main)
		if (err == nil) != c.mended || (len(problems) == 0) != c.mended {
			t.Fatalf("after %s and a setup: got %q and %v", c.damage, problems, err)
		}
	}
}
