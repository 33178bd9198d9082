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
	// keptBytes is how much of an Input stays in memory once it is encoded. A larger one is encoded again as it is written.
	keptBytes = 16 << 20
	// overhead is about what a message takes in memory beyond its text.
	overhead = 100
)

// Input is a text of payloads, each of which becomes a message like Model.
type Input struct {
	Text     []byte
	Model    Message
	Numbered bool // an error names its line, even if that is the first

	// Count and Senders are known after Check.
	Count   int
	Senders []transport.Sender

	producer *Producer
	firstID  uuid.UUID
	size     int
	took     time.Duration
	kept     [][]transport.Outbound
}

// Check encodes every message, and writes none.
func (in *Input) Check(ctx context.Context, p *Producer) error {
	in.producer, in.firstID = p, uuid.Must(uuid.NewV7())
	start := time.Now()
	err := in.encode(ctx, func(page []transport.Outbound, count, size int) error {
		in.Count, in.size, in.Senders = in.Count+count, in.size+size, nil
		for _, out := range page {
			in.Senders = append(in.Senders, out.To)
		}
		in.kept = append(in.kept, page)
		if in.size > keptBytes {
			in.kept = nil
		}
		return nil
	})
	in.took = time.Since(start)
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
		if in.kept == nil {
			return in.encode(ctx, func(page []transport.Outbound, _, _ int) error { return write(page[sender].Messages) })
		}
		for _, page := range in.kept {
			if err := write(page[sender].Messages); err != nil {
				return err
			}
		}
		return nil
	}
	if table, ok := in.Senders[sender].(transport.PagedSender); ok {
		return 0, table.SendPages(ctx, in.Count, in.size, 2*in.took, pages)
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

func (in *Input) encode(ctx context.Context, take func(page []transport.Outbound, count, size int) error) error {
	window := &io.LimitedReader{R: bytes.NewReader(in.Text)}
	dec := json.NewDecoder(window)
	for number := 0; ctx.Err() == nil; {
		batch, first := in.producer.NewBatch(), number
		for ; number-first < pageCount && batch.Size < pageBytes; number++ {
			rest := bytes.TrimLeft(in.Text[dec.InputOffset():], " \t\r\n")
			if len(rest) == 0 {
				break
			}
			window.N = envelope.MaxSize + 1 // so that an endless value is not copied
			err := in.add(dec, batch, number)
			if err != nil && window.N == 0 {
				err = envelope.CheckSize(len(rest))
			}
			if err != nil {
				return in.locate(err, len(in.Text)-len(rest))
			}
		}
		if number == first {
			return nil
		}
		if err := take(batch.Outbound, number-first, batch.Size+overhead*(number-first)); err != nil {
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
