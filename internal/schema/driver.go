package schema

import (
	"errors"
	"fmt"
	"io"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"msgctl/migrations"
)

const noVersion = database.NilVersion

const setVersionSQL = "INSERT INTO msgctl.schema_version (version) VALUES (%d) ON CONFLICT DO NOTHING;\n"

// driver lets golang-migrate work inside the caller's transaction and lock.
// The stock one keeps a dirty flag, which a failed run leaves for a person to
// clear, and a session lock, which a pooler cannot hold.
type driver struct {
	version int
	exec    func(sql string) error
}

func (d *driver) migrate() error {
	if d.version >= migrations.Latest() { // a newer schema still serves an older binary
		return nil
	}
	source, err := iofs.New(migrations.FS, "msgctl")
	if err != nil {
		return err
	}
	m, err := migrate.NewWithInstance("embedded", source, "postgres", d)
	if err != nil {
		return err
	}
	return m.Up()
}

func (d *driver) Run(migration io.Reader) error {
	sql, err := io.ReadAll(migration)
	if err != nil {
		return err
	}
	return d.exec(string(sql))
}

func (d *driver) SetVersion(version int, dirty bool) error {
	if dirty { // a rollback leaves nothing half done
		return nil
	}
	d.version = version
	return d.exec(fmt.Sprintf(setVersionSQL, version))
}

func (d *driver) Version() (int, bool, error)          { return d.version, false, nil }
func (d *driver) Lock() error                          { return nil }
func (d *driver) Unlock() error                        { return nil }
func (d *driver) Close() error                         { return nil }
func (d *driver) Drop() error                          { return errors.ErrUnsupported }
func (d *driver) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
