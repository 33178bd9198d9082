package failed

import (
	"context"

	"msgctl/internal/transport"
)

// Remove deletes the cursor's messages for good, a page in each transaction.
func Remove(ctx context.Context, c *Cursor, dryRun bool, report *Report) error {
	return c.Each(ctx, func(entries []*Entry) (err error) {
		var messages, lost []*transport.Message
		entries = report.unclaimed(entries)
		for _, e := range entries {
			messages = append(messages, e.Message)
		}
		if !dryRun && len(entries) > 0 {
			// An interrupt waits for the page, so that the count is right.
			if lost, err = entries[0].queue.Delete(context.WithoutCancel(ctx), messages); err != nil {
				return err
			}
		}
		report.written(entries, lost)
		return nil
	})
}
