package inbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/envelope"
	"msgctl/internal/pg"
)

// recordSQL inserts entries, and returns the ids that were not there before. It
// waits for any other transaction that is inserting one of the same ids.
const recordSQL = `
INSERT INTO {table} (consumer, message_id, handled_at) SELECT $1::text, id, ` + nowSQL + ` FROM unnest($2::text[]) id
ON CONFLICT (consumer, message_id) DO NOTHING RETURNING message_id`

const eraseSQL = `DELETE FROM {table} WHERE consumer = $1 AND message_id = $2`

// Entry is the row that stands for one message. The zero Entry is none.
type Entry struct {
	*Inbox
	ID string
}

// EntryOf returns a message's entry, or says why it can have none. anonymous is set if the message came
// without an id, so that the id it has now was made up and would not identify a redelivery.
func (in *Inbox) EntryOf(e *envelope.Envelope, anonymous bool) (Entry, error) {
	field, listed := in.Keys[strings.TrimPrefix(e.Type(), `\`)]
	if !listed {
		if anonymous {
			return Entry{}, errors.New("it has no message id, so the inbox could not tell a redelivery: " +
				"send it through msgctl, give it a message_id header, or list its type under inbox.key")
		}
		return Entry{in, StoredID(e.MessageID())}, nil
	}
	payload, err := e.Payload()
	if err != nil {
		return Entry{}, err
	}
	value := keyValue(payload, field)
	if strings.TrimSpace(value) == "" {
		return Entry{}, fmt.Errorf("the inbox deduplicates %s on the field %q, which is missing, "+
			"empty, or neither a string nor a number: have the producer fill it in", e.Type(), field)
	}
	return Entry{in, KeyID(e.Type(), value)}, nil
}

// keyValue reads a field, or a path such as order.id.
func keyValue(payload json.RawMessage, field string) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(payload, &fields) // what is not an object has none
	value, found := fields[field]
	if first, rest, nested := strings.Cut(field, "."); !found && nested {
		return keyValue(fields[first], rest)
	}
	var text string
	var number json.Number
	if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
		return number.String()
	}
	return text
}

// KeyID returns the id under which a type's key is recorded. It is stored, so it must never change.
func KeyID(messageType, value string) string {
	return "key:" + digest(strings.TrimPrefix(messageType, `\`)+"\x00"+value)
}

// StoredID returns the form in which a message id is recorded: the id itself if the column can
// hold it, and otherwise its digest. The result is stored, so it must never change.
func StoredID(id string) string {
	if envelope.CheckName("id", id) != nil {
		return "sha256:" + digest(id)
	}
	return id
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Record adds entries in a transaction, and returns those that were not there.
// Every worker takes its keys in the same order, so that none deadlocks.
func Record(ctx context.Context, work *pg.Work, entries []Entry) (map[Entry]bool, error) {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Consumer, b.Consumer), cmp.Compare(a.ID, b.ID))
	})
	fresh := make(map[Entry]bool, len(entries))
	err := work.Do(ctx, func(ctx context.Context, tx pgx.Tx) error {
		for len(entries) > 0 {
			var id string
			var ids []string
			in := entries[0].Inbox
			for ; len(entries) > 0 && entries[0].Inbox == in; entries = entries[1:] {
				ids = append(ids, entries[0].ID)
			}
			rows, _ := tx.Query(ctx, in.sql(recordSQL), in.Consumer, ids)
			if _, err := pgx.ForEachRow(rows, []any{&id}, func() error {
				fresh[Entry{in, id}] = true
				return nil
			}); err != nil {
				return in.explain(err)
			}
		}
		return nil
	})
	return fresh, err
}

// Erase takes back entries that Record has added in this transaction.
func Erase(ctx context.Context, work *pg.Work, entries []Entry) error {
	var batch pgx.Batch
	for _, e := range entries {
		batch.Queue(e.sql(eraseSQL), e.Consumer, e.ID)
	}
	return work.Do(ctx, func(ctx context.Context, tx pgx.Tx) error { return tx.SendBatch(ctx, &batch).Close() })
}
