package testenv

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// Copy returns a server that has what this one has now, and is not started. With the flag "-R", it is a standby.
func (p *Postgres) Copy(flags ...string) (*Postgres, error) {
	d, err := newDaemon("standby")
	if err != nil {
		return nil, err
	}
	args := append([]string{"-d", p.URL("postgres"), "-D", "data", "-c", "fast", "--no-sync"}, flags...)
	return &Postgres{daemon: d, stack: p.stack, settings: p.settings}, run(d.command(p.Program("pg_basebackup"), args...))
}

// StartStandby starts a hot standby from a copy of the server.
func (p *Postgres) StartStandby() (*Postgres, error) {
	standby, err := p.Copy("-R")
	if err != nil {
		return nil, err
	}
	return standby, standby.Start()
}

// TakeOver has a copy take the place of a server, which crashes. A standby is promoted, and lacks all that was committed since the copy.
func (p *Postgres) TakeOver(from *Postgres) error {
	from.Crash()
	p.Port = from.Port
	if err := p.Start("primary_conninfo="); err != nil {
		return err
	}
	return p.Exec("postgres", "SELECT pg_promote() WHERE pg_is_in_recovery()")
}

// CloneByDump restores a dump of a database as a new database.
func (p *Postgres) CloneByDump(database, clone string) error {
	file := filepath.Join(p.dir, clone+".sql")
	if err := run(exec.Command(p.Program("pg_dump"), "--no-sync", "-f", file, p.URL(database))); err != nil {
		return err
	}
	if err := p.Exec("postgres", "CREATE DATABASE "+clone); err != nil {
		return err
	}
	return run(exec.Command(p.Program("psql"), "-v", "ON_ERROR_STOP=1", "-qf", file, p.URL(clone)))
}

// Replace drops a database, and gives its name to another.
func (p *Postgres) Replace(database, by string) error {
	if err := p.Exec("postgres", fmt.Sprintf("DROP DATABASE %s WITH (FORCE)", database)); err != nil {
		return err
	}
	return p.Exec("postgres", fmt.Sprintf("ALTER DATABASE %s RENAME TO %s", by, database))
}
