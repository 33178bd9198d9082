package failed

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/lines"
	"msgctl/internal/transport/connect"
	"msgctl/internal/transport/postgres"
)

// otherFields is room for all that a line has beside its message.
const otherFields = 16 << 10

// textSize counts the bytes that some JSON has once its escapes are undone, so that a line can be refused before it is held twice.
type textSize struct {
	bytes  int
	escape []byte // that has begun
}

func (t *textSize) add(part []byte) {
	for _, b := range part {
		if len(t.escape) == 0 && b != '\\' {
			t.bytes++
			continue
		}
		t.escape = append(t.escape, b)
		switch {
		case len(t.escape) == 2 && b != 'u':
			t.bytes++
		case len(t.escape) == len(`\u0000`):
			var code [2]byte
			_, _ = hex.Decode(code[:], t.escape[2:]) // the decoder will report a bad one
			size := utf8.RuneLen(rune(binary.BigEndian.Uint16(code[:])))
			if size < 0 { // it is half of a pair
				size = 2
			}
			t.bytes += size
		default:
			continue
		}
		t.escape = t.escape[:0]
	}
}

// Importer writes the lines of an export back to the tables of one database, all or none.
type Importer struct {
	Config *config.Config
	Set    *connect.Set
	DryRun bool
	// Progress, if set, is told after each page how many messages have been read.
	Progress func(read int64)

	lines   *bufio.Reader
	number  int // of the latest line
	db      *postgres.Store
	targets map[destination]*table
}

type table struct {
	*postgres.Queue
	settings *config.Transport
}

type destination struct {
	transport string
	setAside  bool
}

// line is a row with its place in the input.
type line struct {
	postgres.Row
	queue  *table
	number int
}

// Run returns how many messages it has written, or would have.
func (im *Importer) Run(ctx context.Context, input io.Reader) (count int64, err error) {
	im.targets = map[destination]*table{}
	im.lines = bufio.NewReaderSize(transform.NewReader(input, unicode.BOMOverride(encoding.Nop.NewDecoder())), 64<<10)
	next, err := im.next()
	copyAll := func(tx pgx.Tx) error {
		for next != nil && err == nil {
			first, last, size := next, next, 0
			var page []postgres.Row
			for ; next != nil && next.queue == first.queue && len(page) < browse.PageLimit.Count &&
				size < browse.PageLimit.Bytes; next, err = im.next() {
				page, last, size = append(page, next.Row), next, size+len(next.Body)+len(next.Headers)
			}
			err = cmp.Or(ctx.Err(), err)
			if err == nil && tx != nil {
				if err := first.queue.Restore(ctx, tx, page); err != nil {
					return fmt.Errorf("lines %d to %d: %w", first.number, last.number, err)
				}
			}
			count += int64(len(page))
			if im.Progress != nil {
				im.Progress(count)
			}
		}
		return err
	}
	if next == nil || im.DryRun {
		err = copyAll(nil)
		return count, err
	}
	var copyErr error
	var copied bool
	commitErr := im.db.Restoring(ctx, func(tx pgx.Tx) error {
		copyErr = copyAll(tx)
		copied = copyErr == nil
		return copyErr
	})
	if copied && commitErr != nil {
		return 0, fmt.Errorf("%w (either all or none were imported: see which with msgctl stats)", commitErr)
	} else if commitErr != nil {
		return 0, fmt.Errorf("%w (nothing was imported)", cmp.Or(copyErr, commitErr))
	}
	return count, nil
}

// next returns the next line of the input. It returns a nil line at the end of the input, and after an error.
func (im *Importer) next() (*line, error) {
	for {
		im.number++
		var unescaped textSize
		read, err := lines.Read(im.lines, func(part []byte, _ int) bool {
			unescaped.add(part)
			return unescaped.bytes <= envelope.MaxSize+otherFields
		})
		if errors.Is(err, bufio.ErrTooLong) {
			return nil, fmt.Errorf("line %d is past the limit of %d MiB for a message: give one message on each line",
				im.number, envelope.MaxSize>>20)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		} else if read.Size == 0 {
			return nil, nil
		}
		if text := bytes.TrimSpace(read.Bytes()); len(text) > 0 {
			l, err := im.parse(text)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", im.number, err)
			}
			return l, nil
		}
	}
}

func (im *Importer) parse(text []byte) (*line, error) {
	const remedy = "give one line of msgctl export for each message"
	var e browse.Exported
	var mistyped *json.UnmarshalTypeError
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields()
	switch err := dec.Decode(&e); {
	case !utf8.Valid(text):
		return nil, errors.New("it is not UTF-8: save the file as that")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("its JSON object does not end on this line: " + remedy)
	case errors.As(err, &mistyped):
		return nil, fmt.Errorf("%s cannot be a JSON %s: %s", cmp.Or(mistyped.Field, "the line"), mistyped.Value, remedy)
	case err != nil:
		return nil, fmt.Errorf("%.200s: %s", strings.TrimPrefix(err.Error(), "json: "), remedy)
	case dec.InputOffset() < int64(len(text)):
		return nil, errors.New("there is more after its JSON object: " + remedy)
	case e.Transport == "" || e.Body == nil || e.Headers == nil:
		return nil, errors.New("it lacks transport, body or headers: " + remedy)
	case strings.ContainsRune(*e.Body+*e.Headers, 0):
		return nil, errors.New(`it has a \u0000, which PostgreSQL cannot store: take that out`)
	}
	if err := envelope.CheckSize(len(*e.Body) + len(*e.Headers)); err != nil {
		return nil, err
	}
	l := &line{number: im.number, Row: postgres.Row{Encoded: envelope.Encoded{Body: *e.Body, Headers: *e.Headers}, MessageID: e.MessageID}}
	l.ID, _ = strconv.ParseInt(e.ID, 10, 64) // a broker's id is no number
	var err error
	l.CreatedAt, err = im.time("created_at", e.CreatedAt)
	if err != nil {
		return nil, err
	}
	l.AvailableAt, err = im.time("available_at", e.AvailableAt)
	if err != nil {
		return nil, err
	}
	l.queue, err = im.queue(destination{e.Transport, e.SetAside})
	if err != nil {
		return nil, err
	}
	if im.isReadByKey(l.queue.settings) {
		l.ID = 0
	}
	if !e.SetAside && !e.Undecodable { // Symfony would delete a message that an edit has broken
		if err := browse.Readable(l.Encoded, l.queue.settings); err != nil {
			return nil, fmt.Errorf("its message cannot be decoded (%w): take the line as it was exported, and change fields with failed:retry --set",
				err)
		}
	}
	return l, nil
}

// isReadByKey reports whether workers index a transport's rows. They look for new ones only after the last id, and line them up by id.
func (im *Importer) isReadByKey(t *config.Transport) bool {
	return t.Indexed() || slices.ContainsFunc(im.Config.Transports, func(other *config.Transport) bool {
		failure, err := im.Config.FailureTransportOf(other)
		return err == nil && other.HoldsKeys() && (t.Name == failure.Name || t.Name == im.Config.Undecodable(failure).Name)
	})
}

// time reads a field of a line. A time that names no zone is in that of the tables, from which an SQL tool would have copied it.
func (im *Importer) time(field, text string) (time.Time, error) {
	if text == "" {
		return time.Now().Truncate(time.Second), nil
	}
	t, ok := config.ParseTime(text, im.Config.Location)
	if !ok {
		return t, fmt.Errorf("%s is %.50q, which is not a time: write it as in 2030-01-31T08:00:00Z", field, text)
	}
	return t, nil
}

func (im *Importer) queue(to destination) (*table, error) {
	if q := im.targets[to]; q != nil {
		return q, nil
	}
	t, err := browse.Named(im.Config, to.transport)
	switch {
	case err != nil:
		return nil, err
	case t.Kind != config.Doctrine:
		return nil, fmt.Errorf("transport %q is not a table: "+
			"write the name of a doctrine:// transport in its place, and move the messages on from there", t.Name)
	case to.setAside && !im.Config.TakesFailures(t.Name):
		return nil, fmt.Errorf("the message was set aside, and %q is not a failure transport: name one that is", t.Name)
	case to.setAside:
		t = im.Config.Undecodable(t)
	}
	db, err := im.Set.Store(t.Queue.Connection)
	im.db = cmp.Or(im.db, db)
	if err != nil {
		return nil, err
	} else if db != im.db {
		return nil, fmt.Errorf("transport %q is in another database than the lines before: import each database's lines on their own", t.Name)
	}
	im.targets[to] = &table{db.Queue(t.Queue), t}
	return im.targets[to], nil
}
