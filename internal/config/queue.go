package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"msgctl/internal/symfony/files"
)

// DefaultTable is Symfony's default table_name.
const DefaultTable Table = "messenger_messages"

// Queue is where a Doctrine transport keeps its messages.
type Queue struct {
	Connection       string
	Table            Table
	Name             string
	RedeliverTimeout time.Duration
	UseNotify        bool
	AutoSetup        bool // only shown: msgctl never sets up by itself
	channel          string
}

// Channel returns the NOTIFY channel, which is the table_name as it is configured.
func (q Queue) Channel() string { return cmp.Or(q.channel, string(q.Table)) }

func defaultQueue() Queue {
	return Queue{
		Connection: defaultConnection, Table: DefaultTable, Name: "default", RedeliverTimeout: time.Hour, UseNotify: true, AutoSetup: true,
	}
}

// DSN returns the queue's address in the form that ParseQueue reads.
func (q Queue) DSN() string {
	return "doctrine://" + q.Connection + "?" + url.Values{"table_name": {string(q.Table)}, "queue_name": {q.Name}}.Encode()
}

// ParseQueue reads a doctrine:// DSN. As in Symfony, its query beats options.
func ParseQueue(dsn string, options map[string]string) (Queue, error) {
	q := defaultQueue()
	address, isDoctrine := strings.CutPrefix(dsn, "doctrine://")
	address, rawQuery, _ := strings.Cut(address, "?")
	q.Connection = strings.TrimSuffix(address, "/")
	query, err := url.ParseQuery(rawQuery)
	if err != nil || !isDoctrine || q.Connection == "" || strings.ContainsAny(q.Connection, "@:/") {
		return q, errors.New("the DSN is not of the form doctrine://CONNECTION?queue_name=NAME: its host names a connection, such as default")
	}
	merged := map[string]string{}
	maps.Copy(merged, options)
	for key, values := range query {
		merged[key] = values[len(values)-1]
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if err := q.set(key, merged[key]); err != nil {
			return q, err
		}
	}
	return q, nil
}

func (q *Queue) set(key, value string) error {
	switch key {
	case "table_name":
		q.Table = Table(value)
		return q.Table.check()
	case "queue_name":
		q.Name = value
		return checkQueueName(value)
	case "redeliver_timeout":
		seconds, err := strconv.ParseInt(value, 10, 32)
		if err != nil || seconds < 1 {
			return fmt.Errorf("redeliver_timeout is %q: give a whole number of seconds, at least 1", value)
		}
		q.RedeliverTimeout = time.Duration(seconds) * time.Second
	case "use_notify":
		q.UseNotify = files.Truthy(value)
	case "auto_setup":
		q.AutoSetup = files.Truthy(value)
	}
	if known := doctrineOptions.names(); !slices.Contains(known, key) {
		return fmt.Errorf("unknown option %q: %s", key, suggest(key, known))
	}
	return nil
}

const maxQueueName = 190

func checkQueueName(name string) error {
	if name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0) || utf8.RuneCountInString(name) > maxQueueName {
		return fmt.Errorf("a queue name is 1 to %d characters of UTF-8: choose another", maxQueueName)
	}
	return nil
}

// Table is a table_name as configured.
type Table string

var tableName = regexp.MustCompile(`^(?:("[^".]+"|[^".]+)\.)?("[^".]+"|[^".]+)$`)

func (t Table) check() error {
	name := string(t)
	// 63 bytes is the longest channel. The migrations quote with $msgctl.
	if !tableName.MatchString(name) || len(name) > 63 || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(strings.ToLower(name), "$msgctl") {
		return fmt.Errorf("table_name %.100q is not usable: write TABLE or SCHEMA.TABLE, in at most 63 bytes", name)
	}
	return nil
}

// Parts returns the schema, if any, and the table, as PostgreSQL stores them.
// PHP puts the name in SQL as it stands, so unquoted parts fold to lower case.
func (t Table) Parts() []string {
	parts := strings.Split(string(t), ".")
	for i, part := range parts {
		if strings.HasPrefix(part, `"`) {
			parts[i] = strings.Trim(part, `"`)
			continue
		}
		parts[i] = strings.Map(func(r rune) rune {
			if r < utf8.RuneSelf {
				return unicode.ToLower(r)
			}
			return r
		}, part)
	}
	return parts
}

// Key is the same for every usual spelling of one table. The msgctl schema stores it, so it must never change.
func (t Table) Key() string { return strings.TrimPrefix(t.SQL(), `"public".`) }

// SQL returns the quoted name. No part holds a quote, so none needs escaping.
func (t Table) SQL() string { return `"` + strings.Join(t.Parts(), `"."`) + `"` }
