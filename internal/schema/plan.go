// Package schema creates and checks the tables: the work of setup-transports.
package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"msgctl/internal/config"
)

// Plan is what one database should hold.
type Plan struct {
	Connection string
	tables     []*table
	routes     []string // rows of msgctl.routes
}

// Plans returns what the transports need, by connection.
func Plans(cfg *config.Config, transports []*config.Transport) ([]*Plan, error) {
	var plans []*Plan
	planOf := func(connection string) *Plan {
		i := slices.IndexFunc(plans, func(p *Plan) bool { return p.Connection == connection })
		if i < 0 {
			i, plans = len(plans), append(plans, &Plan{Connection: connection})
			plans[i].addRoutes(cfg)
		}
		return plans[i]
	}
	for _, t := range transports {
		// A transport is of no use without the places that its messages pass through.
		for _, name := range []string{t.Name, t.Outbox, t.FailureTransport} {
			if name == "" || t.InProcess() || name != t.Name && cfg.TakesFailures(t.Name) {
				continue
			}
			needed, err := cfg.Transport(name)
			if needed != nil && name == t.FailureTransport && cfg.Console != nil && cfg.LacksDriver(needed) {
				continue
			} else if err != nil {
				return nil, err
			}
			if cfg.TakesFailures(name) {
				needed = cfg.FailureTable(needed)
			}
			if needed.Kind == config.Doctrine {
				planOf(needed.Queue.Connection).addQueue(needed.Queue, cfg)
			}
		}
		if t.InboxErr != nil {
			return nil, t.InboxErr
		} else if t.Inbox != nil {
			planOf(t.Inbox.Connection).addInbox(t.Inbox.Table)
		}
	}
	for _, p := range plans {
		if p.Connection == cfg.DefaultConnection {
			p.addInbox(cfg.Locate(p.Connection, config.DefaultInboxTable))
		}
	}
	return plans, nil
}

func (p *Plan) addInbox(name config.Table) {
	if !slices.ContainsFunc(p.tables, func(t *table) bool { return t.Table == name.SQL() && t.isInbox() }) {
		p.tables = append(p.tables, newInbox(name))
	}
}

// Filter returns the schema_filter that keeps Doctrine's diff from dropping what it does not know.
func (p *Plan) Filter() string {
	var patterns string
	for _, t := range p.tables {
		if t.isInbox() {
			patterns += `(public\.)?` + regexp.QuoteMeta(strings.ReplaceAll(config.Table(t.Name).Key(), `"`, "")) + "$|"
		}
	}
	return `~^(?!` + patterns + `msgctl\.)~`
}

func (p *Plan) addQueue(q config.Queue, cfg *config.Config) {
	version := cfg.SymfonyVersion
	i := slices.IndexFunc(p.tables, func(t *table) bool { return t.Table == q.Table.SQL() })
	if i < 0 {
		i, p.tables = len(p.tables), append(p.tables, newQueue(q.Table, version, cfg.DBALVersion))
		p.tables[i].Channel = q.Channel()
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
	// It is one statement, since that is all that a Doctrine migration's addSql takes.
	const form = "-- For the connection %q. Safe to run more than once.\n" +
		"DO $msgctl_setup$ BEGIN EXECUTE $msgctl_script$%s$msgctl_script$; END $msgctl_setup$;\n"
	return fmt.Sprintf(form, p.Connection, script), err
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
	return d.exec(p.routesSQL())
}
