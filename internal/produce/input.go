package produce

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/uuid"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

const (
	pageCount, pageBytes = 2000, 8 << 20
	// keptBytes is how much of an Input stays in memory once it is encoded. The rest is encoded as it is written.
	keptBytes = 16 << 20
	// overhead is about what a message takes in memory beyond its text.
	overhead = 100
)

// Input is a text of payloads, each of which becomes a message like Model.
type Input struct {
	Text     []byte
	Model    Message
	Numbered bool // an error names its line, even if that is the first

	// Senders are known after Check. Count is 0 after that only if there is no message, and complete after SendTo.
	Count   int
	Senders []transport.Sender

	producer *Producer
	firstID  uuid.UUID
	kept     []page
	pace     time.Duration // of encoding one message
}

// page is some encoded messages.
type page struct {
	*Batch
	end place
}

// place is where a payload begins in the text, and its number from 0.
type place struct{ offset, number int }

var errEnough = errors.New("enough has been checked")

// Check encodes the messages, and writes none. It leaves most of a long text to SendTo if that can take back what it has written.
func (in *Input) Check(ctx context.Context, p *Producer) error {
	in.producer, in.firstID = p, uuid.Must(uuid.NewV7())
	start, size := time.Now(), 0
	err := in.encode(ctx, place{}, func(next page) error {
		in.Senders = nil
		for _, out := range next.Outbound {
			in.Senders = append(in.Senders, out.To)
		}
		if size < keptBytes {
			in.kept = append(in.kept, next)
			size += next.Size + overhead*pageCount
		}
		if _, isTable := in.Senders[0].(transport.PagedSender); isTable && len(in.Senders) == 1 && size >= keptBytes {
			return errEnough
		}
		return nil
	})
	in.pace = time.Since(start) / time.Duration(max(in.Count, 1))
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// ID returns the id of the message with this number, from 0. The ids count up from a random one, so none has to be remembered.
func (in *Input) ID(number int) string {
	if in.Model.ID != "" {
		return in.Model.ID
	}
	id := in.firstID
	binary.BigEndian.PutUint32(id[12:], binary.BigEndian.Uint32(id[12:])+uint32(number))
	return id.String()
}

// SendTo writes the messages for one of the Senders, and returns how many it is known to have stored. A table stores all or none.
func (in *Input) SendTo(ctx context.Context, sender int) (stored int, err error) {
	pages := func(write func([]transport.Outgoing) error) error {
		for _, kept := range in.kept {
			if err := write(kept.Outbound[sender].Messages); err != nil {
				return err
			}
		}
		return in.encode(ctx, in.kept[len(in.kept)-1].end, func(next page) error { return write(next.Outbound[sender].Messages) })
	}
	if table, ok := in.Senders[sender].(transport.PagedSender); ok {
		most := bytes.Count(in.Text, []byte("{"))
		return 0, table.SendPages(ctx, most, 2*len(in.Text), 4*time.Duration(most)*in.pace, pages)
	}
	err = pages(func(page []transport.Outgoing) error {
		err := in.Senders[sender].Send(ctx, page)
		for i := range page {
			if transport.Stored(err, i) {
				stored++
			}
		}
		return err
	})
	return stored, err
}

func (in *Input) encode(ctx context.Context, from place, take func(page) error) error {
	window := &io.LimitedReader{R: bytes.NewReader(in.Text[from.offset:])}
	dec := json.NewDecoder(window)
	for at := from; ctx.Err() == nil; {
		batch, first := in.producer.NewBatch(), at.number
		for ; at.number-first < pageCount && batch.Size < pageBytes; at.number++ {
			rest := bytes.TrimLeft(in.Text[at.offset:], " \t\r\n")
			if len(rest) == 0 {
				break
			}
			window.N = envelope.MaxSize + 1 // so that an endless value is not copied
			err := in.add(dec, batch, at.number)
			if err != nil && window.N == 0 {
				err = envelope.CheckSize(len(rest))
			}
			if err != nil {
				return in.locate(err, len(in.Text)-len(rest))
			}
			at.offset = from.offset + int(dec.InputOffset())
		}
		if at.number == first {
			return nil
		}
		in.Count = max(in.Count, at.number)
		if err := take(page{batch, at}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (in *Input) add(dec *json.Decoder, batch *Batch, number int) error {
	var payload json.RawMessage
	if err := dec.Decode(&payload); err != nil {
		return fmt.Errorf("not valid JSON (%w): write each payload as one object", err)
	}
	m := in.Model
	if number > 0 && m.ID != "" {
		return errors.New("--id would make a second message a duplicate of the first: leave it out, or send one")
	}
	m.Payload, m.ID = payload, in.ID(number)
	_, err := batch.Add(m)
	return err
}

func (in *Input) locate(err error, offset int) error {
	if line := 1 + bytes.Count(in.Text[:offset], []byte("\n")); in.Numbered || line > 1 {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}
