package failed

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/symfony"
	"msgctl/internal/transport"
)

// Remove deletes the cursor's messages for good, a page in each transaction. If file is not nil, each message is
// written to it and synced before it is deleted. A message that a worker holds or has taken is not written.
func Remove(ctx context.Context, c *browse.Cursor, file *os.File, dryRun bool, report *Report) error {
	if file == nil && !dryRun && report.Done == nil {
		if err := purge(ctx, c, report); err != nil {
			return err
		}
	}
	return c.Each(ctx, func(entries []*browse.Entry) (err error) {
		entries = report.unclaimed(entries)
		if file != nil {
			entries = browse.Exportable(entries, report.Stay)
		}
		var messages, lost []*transport.Message
		var moves []transport.Move
		for _, e := range entries {
			messages = append(messages, e.Message)
			if file != nil {
				moves = append(moves, transport.Move{
					From: e.Message, Outgoing: transport.Outgoing{Encoded: envelope.Encoded{Body: string(e.AppendExportLine(nil))}},
				})
			}
		}
		// An interrupt does not cancel the page that is being written, so that the reported count is right.
		ctx := context.WithoutCancel(ctx)
		switch {
		case dryRun || len(entries) == 0:
		case file != nil:
			lost, err = entries[0].Queue.Move(ctx, exportFile{file}, moves)
		default:
			lost, err = entries[0].Queue.Delete(ctx, messages)
		}
		if err == nil {
			report.written(entries, lost)
		}
		if err == nil && !dryRun {
			report.LockErr = cmp.Or(report.LockErr, discard(c.Config, entries, lost))
		}
		return err
	})
}

// purge deletes the messages that nobody needs to see first. The application has to see those that may hold a lock.
func purge(ctx context.Context, c *browse.Cursor, report *Report) error {
	spare := ""
	if c.Config.Answer.Deduplicates {
		spare = "DeduplicateStamp"
		if slices.ContainsFunc(c.Config.Transports, func(t *config.Transport) bool { return t.Opaque }) {
			return nil
		}
	}
	return c.Purge(ctx, spare, func(count int) { report.DoneCount += count })
}

// discard has the application free the deduplication keys of the messages that are gone, as it does for those that it handles.
func discard(cfg *config.Config, entries []*browse.Entry, lost []*transport.Message) (first error) {
	if cfg.App == nil || !cfg.Answer.Deduplicates {
		return nil
	}
	for _, e := range entries {
		m := symfony.Message{Encoded: e.Encoded}
		switch writer := writerOf(cfg, e); {
		case slices.Contains(lost, e.Message):
			continue
		case writer.Opaque:
			m.From = writer.Name
		case e.Envelope != nil && e.Envelope.HoldsLock():
			m.Encoding = e.Envelope.Encoding()
		default:
			continue
		}
		err := cfg.App.Discard(m)
		if errors.Is(err, symfony.ErrNoAnswer) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// exportFile is a transport.Sender of messages whose bodies are lines of an export.
type exportFile struct{ file *os.File }

func (exportFile) CheckSend(context.Context) error { return nil }

// Send appends a page of lines and syncs the file. If that fails, it cuts the page off again, so that the file can still be imported.
func (f exportFile) Send(_ context.Context, lines []transport.Outgoing) error {
	var page []byte
	for _, line := range lines {
		page = append(page, line.Body...)
	}
	end, err := f.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	_, err = f.file.Write(page)
	if err == nil {
		err = f.file.Sync()
	}
	if err != nil {
		return errors.Join(err, f.file.Truncate(end))
	}
	return nil
}
