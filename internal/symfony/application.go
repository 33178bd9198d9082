// Package symfony asks a Symfony application what only it knows, through the bundle's command msgctl:settings.
package symfony

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"msgctl/internal/envelope"
)

// ErrNoAnswer marks a question that failed because of the application as a whole, and not because of what was asked.
var ErrNoAnswer = errors.New("the application does not answer")

const questionPatience = time.Minute

// Options say how an application is run.
type Options struct {
	Console Console
	Env     string
	// Patience is how long it may take to start.
	Patience time.Duration
	// Visitor is set if the caller runs none of the application's handlers. It may
	// then be running as a different user than the application does.
	Visitor bool
	// Output, if set, gets what PHP prints. That may hold a secret.
	Output io.Writer
}

// Application answers one question at a time, for any goroutine. Its process starts with the first question, and stays until Rest.
type Application struct {
	options Options
	life    context.Context // whose end interrupts a question

	mu      sync.Mutex
	process *process
}

// New starts nothing.
func New(life context.Context, options Options) *Application {
	return &Application{options: options, life: life}
}

// Settings starts the application anew, and returns its settings with the values of further %env()% expressions.
func (a *Application) Settings(ctx context.Context, variables []string) (answer *Answer, err error) {
	a.Rest()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.process, answer, err = start(ctx, a.options, variables)
	return answer, err
}

// Rest ends the process, if there is one. A further question starts another.
func (a *Application) Rest() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rest()
}

func (a *Application) rest() {
	if a.process != nil {
		a.process.end()
		a.process = nil
	}
}

// Message is a stored message, with what the application needs in order to decode it.
type Message struct {
	envelope.Encoded
	// From names the transport whose serializer reads it. If it is empty, Symfony's own for Encoding does, and asks for no signature.
	From     string
	Encoding envelope.Encoding
}

type question struct {
	Ask string `json:"ask"`
	*messageFields
	Tables     map[string][]string `json:"tables,omitempty"`
	Transports []string            `json:"transports,omitempty"`
	Class      string              `json:"class,omitempty"`
	To         string              `json:"to,omitempty"`
	Without    []string            `json:"without,omitempty"`
	Trials     []trialFields       `json:"trials,omitempty"`
}

type trialFields struct {
	*messageFields
	ReceivedFrom string `json:"receivedFrom,omitempty"`
}

type messageFields struct {
	Body     string            `json:"body"`
	Headers  string            `json:"headers"`
	From     string            `json:"from,omitempty"`
	Encoding envelope.Encoding `json:"encoding,omitempty"`
}

func (m Message) fields() *messageFields {
	return &messageFields{m.Body, m.Headers, m.From, m.Encoding}
}

type reply struct {
	Error           string
	Places          map[string]Place
	Transports      []string
	StopRequestedAt float64
	Body            []byte
	Headers         string
	Faults          []Fault
}

func (a *Application) ask(q question, patience time.Duration) (r reply, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.process == nil {
		a.process, _, err = start(a.life, a.options, nil)
	}
	if err == nil {
		err = a.process.exchange(a.life, patience, func() error { return json.NewEncoder(a.process.questions).Encode(q) }, &r)
	}
	switch {
	case err != nil:
		a.rest()
		return r, fmt.Errorf("%w: %w", ErrNoAnswer, err)
	case r.Error != "":
		return r, errors.New(r.Error)
	default:
		return r, nil
	}
}

// Places tells where connections lead, given the tables of each. It leaves out those that the application does not have.
func (a *Application) Places(tables map[string][]string, patience time.Duration) map[string]Place {
	r, err := a.ask(question{Ask: "places", Tables: tables}, patience)
	if err == nil {
		return r.Places
	}
	places := map[string]Place{}
	for name := range tables {
		places[name] = Place{Error: fmt.Sprintf("no answer within %v", patience)}
	}
	return places
}

// StopRequestedAt returns the Unix time at which messenger:stop-workers was last run for any of the transports, or 0.
func (a *Application) StopRequestedAt(transports []string) (float64, error) {
	r, err := a.ask(question{Ask: "stop", Transports: transports}, questionPatience)
	return r.StopRequestedAt, err
}

// Senders returns the transports to which the application sends a class. They are nil only if it has no such class.
func (a *Application) Senders(class string) ([]string, error) {
	r, err := a.ask(question{Ask: "senders", Class: class}, questionPatience)
	return r.Transports, err
}

// Decode reports why the application cannot decode a message.
func (a *Application) Decode(m Message) error {
	_, err := a.ask(question{Ask: "decode", messageFields: m.fields()}, questionPatience)
	return err
}

// Trial is a message to decode. Unless ReceivedFrom is empty, it also needs a handler on that transport.
type Trial struct {
	Message
	ReceivedFrom string
}

// Fault is a Trial that has failed.
type Fault struct {
	Index int
	Error string // why it cannot be decoded
	Class string // that has no handler
}

// Try returns the faults of some messages, and runs no handler.
func (a *Application) Try(trials []Trial) ([]Fault, error) {
	if len(trials) == 0 {
		return nil, nil
	}
	q := question{Ask: "try"}
	for _, trial := range trials {
		q.Trials = append(q.Trials, trialFields{trial.fields(), trial.ReceivedFrom})
	}
	r, err := a.ask(q, questionPatience)
	return r.Faults, err
}

// Convert decodes a message, takes the stamps of some classes off, and encodes and signs it for a transport.
func (a *Application) Convert(m Message, to string, without []string) (envelope.Encoded, error) {
	r, err := a.ask(question{Ask: "convert", messageFields: m.fields(), To: to, Without: without}, questionPatience)
	return envelope.Encoded{Body: string(r.Body), Headers: r.Headers}, err
}

// Discard has the application release what it holds for a message that has been deleted, such as its deduplication lock.
func (a *Application) Discard(m Message) error {
	_, err := a.ask(question{Ask: "discard", messageFields: m.fields()}, questionPatience)
	return err
}
