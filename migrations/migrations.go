// Package migrations embeds the SQL that setup-transports applies.
//
// msgctl/ versions our own schema. A released file there is never edited.
// tables/ holds templates for Symfony's tables, applied on every run.
//
// Every file must be safe to run twice, and take no lock on a table when it has
// nothing to change: --dry-run prints them all, whatever the database holds.
package migrations

import (
	"embed"
	"io/fs"
)

// FS holds the msgctl and tables directories.
//
//go:embed msgctl/*.sql tables/*.sql
var FS embed.FS

// Latest returns the version of the msgctl schema that this binary migrates to. The versions are numbered from 1, without gaps.
func Latest() int {
	files, _ := fs.Glob(FS, "msgctl/*.up.sql")
	return len(files)
}
