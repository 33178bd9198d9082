package postgres

import (
	"testing"

	"msgctl/internal/config"
)

// Another id would have every worker of a new release build its index again.
func TestIndexKeepsItsReleasedID(t *testing.T) {
	failures := config.Queue{Table: config.DefaultTable, Name: "failed"}
	for want, change := range map[string]func(*config.Transport){
		"7000838259999082162": func(t *config.Transport) { t.Ordered, t.RelayTo = true, "events" },
		"6390930974262883942": func(t *config.Transport) {
			t.Ordered, t.Holds, t.Key = true, true, map[string]string{"*": "orderId", `App\Mail`: "to"}
		},
		"7193239979781637287": func(t *config.Transport) { t.Fair, t.DefaultType, t.Key = true, "A", map[string]string{"*": "tenant"} },
	} {
		settings := &config.Transport{Name: "orders"}
		settings.Queue = config.Queue{Table: config.DefaultTable, Name: "default"}
		change(settings)
		if got := indexID(settings, failures); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
