package postgres

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/transport"
)

// receipt says which version of which row a Message is.
type receipt struct {
	queue   *Queue
	message *transport.Message
	claim
	fence
	blame
	createdAt, availableAt pgtype.Timestamp
	database, key          string
	headersUnread          bool // they are past the limit by themselves
}

// version is one state of a row. Every committed UPDATE changes its xmin.
type version struct {
	xmin        uint32
	deliveredAt pgtype.Timestamp
}

// claim is what shows that a row is still the one that was read.
type claim struct {
	id, checksum int64
	epoch        string
	// After a refresh of unknown outcome, the row has either of these.
	version, nextVersion version
	times                span // of every delivered_at that the row has had since it was read
}

// rowState is a row as it is now. rowStateSQL gives one.
type rowState struct {
	id, checksum int64
	epoch        string
	version
	ctid pgtype.TID
}

const rowStateSQL = `id, {checksum}, (SELECT {epoch}), xmin, delivered_at, ctid`

func scanRowState(row pgx.CollectableRow) (s rowState, err error) {
	err = row.Scan(&s.id, &s.checksum, &s.epoch, &s.xmin, &s.deliveredAt, &s.ctid)
	return s, err
}

// shows reports whether a row is the claimed one. A copy of the table may have new xmins, or an earlier refresh of the claim.
func (c claim) shows(row rowState) bool {
	switch {
	case row.id != c.id || row.checksum != c.checksum:
		return false
	case row.epoch == c.epoch:
		return c.hasVersion(row.xmin)
	case !row.deliveredAt.Valid:
		return !c.version.deliveredAt.Valid
	default:
		return c.times.with(row.deliveredAt) == c.times
	}
}

func (c claim) hasVersion(xmin uint32) bool {
	return xmin == c.version.xmin || xmin == c.nextVersion.xmin
}

// span runs from one stored time to another. The zero span has none.
type span struct{ from, until pgtype.Timestamp }

// with returns the shortest span that has this time too.
func (s span) with(t pgtype.Timestamp) span {
	if t.Valid && (!s.from.Valid || t.Time.Before(s.from.Time)) {
		s.from = t
	}
	if t.Valid && (!s.until.Valid || t.Time.After(s.until.Time)) {
		s.until = t
	}
	return s
}

// fence is what else a write needs to know of a row.
type fence struct {
	// inUse is held by a refresh, and by a handler's transaction while that has the row locked.
	inUse sync.Mutex
	// ctid is where the row was when it was locked and read. Once that transaction has ended, the row may have moved.
	ctid pgtype.TID
	// lineage is that of the database in which a worker has claimed the row.
	lineage string
	// after is the id of the row before it in its key's line, if one claim has taken both.
	after     int64
	inLine    bool // it has a key, and its transport is ordered
	inHandler atomic.Bool
}

// SetInHandler is for transport.Message.SetInHandler.
func (f *fence) SetInHandler(is bool) { f.inHandler.Store(is) }

// blame is what is known of the deaths that a row was present at.
type blame struct {
	// looked is set once msgctl.suspects has been asked about the row, and recovered if that table lists
	// it. uncounted is set if a death is blamed on the row and has not yet been counted as an attempt.
	looked, recovered, uncounted bool
}

func receiptOf(m *transport.Message) *receipt { return m.Receipt.(*receipt) }

// Fingerprint is stored in messages and in the inbox, so it must never change.
func (r *receipt) Fingerprint(body string) string {
	text := make([]byte, 0, 2048) // which stays on the stack
	for _, part := range []string{
		r.database, r.queue.table, r.queue.settings.Name, strconv.FormatInt(r.id, 10), r.createdAt.Time.Format(time.DateTime), body,
	} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// Times implements transport.Dated.
func (r *receipt) Times() (created, available, claimed time.Time) {
	instant := func(stored pgtype.Timestamp) time.Time {
		switch t := stored.Time; {
		case !stored.Valid:
			return time.Time{}
		case stored.InfinityModifier == pgtype.Infinity || t.Year() > 9998:
			return time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
		case t.Year() < 2:
			return time.Date(2, 1, 1, 0, 0, 0, 0, time.UTC)
		default:
			return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), r.queue.db.location).UTC()
		}
	}
	return instant(r.createdAt), instant(r.availableAt), instant(r.version.deliveredAt)
}
