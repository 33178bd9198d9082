package schema

import (
	"fmt"
	"hash/crc32"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/inbox"
	"msgctl/internal/pg"
	"msgctl/internal/transport/postgres"
	"msgctl/migrations"
)

// table is one of Symfony's tables. The exported fields fill its template.
type table struct {
	template string
	check    func(*postgres.Shape) error // of a table that exists

	Name              string // as configured
	Schema, Table     string // quoted
	Identity          bool
	Indexes           []string
	CommentedColumns  []string
	Trigger           bool
	Function, Channel string // of the trigger
}

func newTable(template string, name config.Table, check func(*postgres.Shape) error) *table {
	t := &table{template: template, check: check, Name: string(name), Table: name.SQL()}
	parts := name.Parts()
	if len(parts) == 2 {
		t.Schema = pgx.Identifier(parts[:1]).Sanitize()
	}
	parts[len(parts)-1] = "notify_" + parts[len(parts)-1]
	t.Function = pgx.Identifier(parts).Sanitize()
	return t
}

// ClaimIndex is the columns of the one index that Symfony makes from 7.4 on.
const ClaimIndex = "queue_name, available_at, delivered_at, id"

const inboxTemplate = "inbox.sql"

func (t *table) isInbox() bool { return t.template == inboxTemplate }

func newInbox(name config.Table) *table {
	return newTable(inboxTemplate, name, inbox.CheckShape)
}

// newQueue lays a table out as the given Symfony version does, so that Doctrine's diff is empty. If DBAL's
// version is not known (0), it assumes DBAL 3 before Symfony 7.4, and DBAL 4 from then on.
func newQueue(name config.Table, version config.Version, dbal int) *table {
	t := newTable("queue.sql", name, (*postgres.Shape).CheckQueue)
	t.Identity = dbal >= 4 || dbal == 0 && version.AtLeast(7, 4)
	t.Indexes = []string{ClaimIndex}
	if version.Known() && !version.AtLeast(7, 4) {
		t.Indexes = []string{"queue_name", "available_at", "delivered_at"}
	}
	if version.AtLeast(6, 3) && !t.Identity {
		t.CommentedColumns = []string{"created_at", "available_at", "delivered_at"}
	}
	return t
}

func (t *table) sql() (string, error) {
	tmpl, err := template.New(t.template).
		Funcs(template.FuncMap{"literal": pg.Literal, "index_name": indexName}).
		ParseFS(migrations.FS, "tables/"+t.template)
	if err != nil {
		return "", err
	}
	var sql strings.Builder
	err = tmpl.Execute(&sql, t)
	return sql.String(), err
}

// indexName matches DBAL's AbstractAsset::_generateIdentifierName.
func indexName(table, columns string) string {
	name := "IDX_"
	for _, part := range append([]string{strings.ReplaceAll(table, `"`, "")}, strings.Split(columns, ", ")...) {
		name += fmt.Sprintf("%X", crc32.ChecksumIEEE([]byte(part)))
	}
	return name
}
