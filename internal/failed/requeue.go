package failed

import (
	"cmp"
	"errors"
	"fmt"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/symfony"
)

// requeued returns a message as its queue should get it.
func (r *retrier) requeued(e *browse.Entry, to *target) (envelope.Encoded, error) {
	if err := r.checkRequeue(e, to); err != nil {
		return envelope.Encoded{}, err
	}
	if e.Envelope == nil {
		return envelope.TakeBack(e.Encoded), nil
	}
	writer, reader := writerOf(r.Config, e), to.settings
	mismatch := r.checkSerializer(e, to)
	if e.Envelope.IsForTarget() { // it goes on to that target as it is, from any transport
		reader, mismatch = writer, nil
	}
	if mismatch != nil && !r.Config.Converts(writer, reader) {
		return envelope.Encoded{}, fmt.Errorf("%w: use --handle, or Symfony's messenger:failed:retry", mismatch)
	}
	// A row that was set aside never had to pass the failure transport's check.
	signing := e.Queue.Settings.Signing
	signing.Required = signing.Required && !e.SetAside
	unverified := e.Envelope.Verify(signing)
	if err := r.restamp(e, to.settings); err != nil {
		return envelope.Encoded{}, err
	}
	if mismatch != nil && unverified == nil {
		return r.convert(e.Envelope, writer, reader)
	}
	next, err := e.Envelope.Encode(to.settings.Signing)
	err = cmp.Or(unverified, err)
	switch {
	case err != nil && e.SetAside && r.To == nil && len(r.Fields) == 0: // the row goes back unchanged, and a worker checks it again
		return envelope.TakeBack(e.Encoded), nil
	case err != nil || len(r.Fields) == 0:
		return next, err
	}
	return next, checkDecodes(r.Config, next, reader)
}

func (r *retrier) checkRequeue(e *browse.Entry, to *target) error {
	switch {
	// Symfony before 8.1 deletes a row that it cannot decode, so such a row moves only if the operator gives its id and --to.
	case e.Envelope == nil && (r.To == nil || len(r.Filter.IDs) == 0):
		return errors.New("it cannot be decoded: " +
			"mend the row, use --handle if the serializer is your own, or give its id and --to to move it as it is")
	case to.err != nil:
		return to.err
	case r.Config.SameQueue(to.settings, e.Queue.Settings):
		return fmt.Errorf("it is in %q already: pass --to with another transport", e.Transport)
	case len(r.Fields) == 0:
		return nil
	default:
		return checkSettable(e, to.settings)
	}
}

// restamp makes the changes to a message's payload and stamps.
func (r *retrier) restamp(e *browse.Entry, to *config.Transport) error {
	if err := setFields(e, r.Fields); err != nil {
		return err
	}
	if origin := r.Config.Configured(e.Failure.Transport); origin != nil && origin.Inbox != nil && origin != to {
		e.Envelope.KeepConsumer(origin.Name)
	}
	if name, stamped := e.Envelope.OutboxTarget(); stamped && name == to.Name {
		e.Envelope.StampForward()
	} else {
		e.Envelope.StampRequeue()
	}
	return nil
}

// convert has the application encode a message for a transport with another serializer.
// Its errors are left out, since they may not be UTF-8.
func (r *retrier) convert(e *envelope.Envelope, from, to *config.Transport) (envelope.Encoded, error) {
	next, err := e.Encode(from.Signing)
	if err != nil {
		return next, err
	}
	next, err = r.Config.App.Convert(symfony.Message{Encoded: next, From: from.Name}, to.Name, envelope.FailureStamps())
	if err != nil {
		return next, fmt.Errorf("the application could not convert it for transport %q: %w", to.Name, err)
	}
	return e.Carry(next, nil, to.Signing)
}

// checkSerializer goes by the settings first, because the rows of a custom serializer may look like PHP's or Symfony's.
func (r *retrier) checkSerializer(e *browse.Entry, to *target) error {
	has := string(e.Envelope.Encoding())
	if writer := writerOf(r.Config, e); writer.Opaque {
		has = writer.Serializer
	}
	if reads := to.settings.Serializer; reads != "" && reads != has {
		return fmt.Errorf("it is encoded as %s and transport %q reads %s", has, to.settings.Name, reads)
	}
	return nil
}

// writerOf returns the transport whose serializer has written a message.
func writerOf(cfg *config.Config, e *browse.Entry) *config.Transport {
	if e.Envelope != nil && e.Envelope.IsForTarget() {
		name, _ := e.Envelope.OutboxTarget()
		return cmp.Or(cfg.Configured(name), e.Queue.Settings)
	}
	hasOurStamps := e.Envelope != nil && e.Envelope.Encoding() == envelope.Opaque
	if origin := cfg.Configured(e.Failure.Transport); origin != nil && (e.SetAside || hasOurStamps) {
		return origin // it was moved as it stood
	}
	return e.Queue.Settings
}
