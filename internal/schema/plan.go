// Package schema creates and checks the tables: the work of setup-transports.
package schema

import (
	"fmt"
	"slices"

	"msgctl/internal/config"
)

// InboxTable is Symfony's default inbox.
const InboxTable config.Table = "messenger_inbox"

// Filter is the schema_filter that keeps Doctrine's diff from dropping what it does not know.
const Filter = `~^(?!(public\.)?messenger_inbox$|msgctl\.)~`

// Plan is what one database should hold.
type Plan struct {
	Connection string
	tables     []*table
}

// Plans returns what the transports need, by connection.
func Plans(cfg *config.Config, transports []*config.Transport) ([]*Plan, error) {
	var plans []*Plan
	add := func(t *config.Transport) {
		i := slices.IndexFunc(plans, func(p *Plan) bool { return p.Connection == t.Queue.Connection })
		if i < 0 {
			i, plans = len(plans), append(plans, &Plan{Connection: t.Queue.Connection})
		}
		plans[i].addQueue(t.Queue, cfg)
	}
	for _, t := range transports {
		// A transport is of no use without the places that its messages pass through.
		for _, name := range []string{t.Name, t.Outbox, t.FailureTransport} {
			if name == "" || t.InProcess() || name != t.Name && cfg.TakesFailures(t.Name) {
				continue
			}
			needed, err := cfg.Transport(name)
			if err != nil {
				return nil, err
			}
			if needed.Kind == config.Doctrine {
				add(needed)
			}
		}
	}
	for _, p := range plans {
		if p.Connection == cfg.DefaultConnection {
			p.tables = append(p.tables, newInbox(InboxTable))
		}
	}
	return plans, nil
}

func (p *Plan) addQueue(q config.Queue, cfg *config.Config) {
	version := cfg.SymfonyVersion
	i := slices.IndexFunc(p.tables, func(t *table) bool { return t.Table == q.Table.SQL() })
	if i < 0 {
		i, p.tables = len(p.tables), append(p.tables, newQueue(q.Table, version, cfg.DBALVersion))
	}
	// Every release of 8.1 notifies from the sender, and needs no trigger.
	p.tables[i].Trigger = p.tables[i].Trigger || q.UseNotify && !version.AtLeast(8, 1)
}

// SQL returns a script that does all that Apply does. It needs no connection,
// and is safe to run on a database in any state.
func (p *Plan) SQL() (string, error) {
	var script string
	err := p.run(&driver{version: noVersion, exec: func(sql string) error {
		script += "\n" + sql
		return nil
	}})
	return fmt.Sprintf("-- For the connection %q. Safe to run more than once.\n", p.Connection) + script, err
}

func (p *Plan) run(d *driver) error {
	if err := d.migrate(); err != nil {
		return err
	}
	for _, t := range p.tables {
		sql, err := t.sql()
		if err != nil {
			return err
		}
		if err := d.exec(sql); err != nil {
			return err
		}
	}
	return nil
}
