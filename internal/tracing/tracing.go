// Package tracing makes an OpenTelemetry span of each attempt and forward. The standard OTEL_* variables set it up.
package tracing

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"msgctl/internal/envelope"
)

// closePatience is how long the last spans may keep a worker from exiting.
const closePatience = 2 * time.Second

// Tracer sends spans in the background. When its collector is slow or down, it drops them.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// word reads a value that is a choice, or a list of choices. The specification allows any letter case, and spaces in a list.
func word(value string) string { return strings.ToLower(strings.Join(strings.Fields(value), "")) }

// New returns nil unless the environment asks for traces.
func New(ctx context.Context, version string, log *slog.Logger) (*Tracer, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporters := word(os.Getenv("OTEL_TRACES_EXPORTER")); {
	case word(os.Getenv("OTEL_SDK_DISABLED")) == "true" || exporters == "none" || exporters == "" && setting("ENDPOINT") == "":
		return nil, nil
	case exporters != "" && !slices.Contains(strings.Split(exporters, ","), "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and msgctl has only otlp", exporters)
	}
	report := func(err error) { log.Warn("cannot send spans", "error", err) }
	otel.SetLogger(logr.FromSlogHandler(log.Handler()))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(report))
	var exporter sdk.SpanExporter
	var err error
	if word(setting("PROTOCOL")) == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("msgctl")),
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		report(err) // the rest of it can be used
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service), sdk.WithIDGenerator(ids{}))
	return &Tracer{provider, provider.Tracer("msgctl", trace.WithInstrumentationVersion(version), trace.WithSchemaURL(semconv.SchemaURL))}, nil
}

// Close sends the spans that are left.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}

// Operation is an attempt or a forward.
type Operation struct {
	Forward         bool
	Transport, Kind string // for a forward, these describe the target
	MessageID, Type string
	Attempt         int
	Parent          envelope.TraceContext
	Start           time.Time
}

var systems = map[string]string{"doctrine": "postgresql", "amqp": "rabbitmq", "sqs": "aws.sqs"}

// Span is an operation that has begun. One that is never ended is not sent.
type Span struct{ span trace.Span }

// Start begins a span.
func (t *Tracer) Start(op Operation) *Span {
	ctx := context.WithValue(context.Background(), messageID{}, op.MessageID)
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": op.Parent.Parent, "tracestate": op.Parent.State})
	name, kind := "process", trace.SpanKindConsumer
	if op.Forward {
		name, kind = "send", trace.SpanKindProducer
	}
	_, span := t.tracer.Start(ctx, name+" "+op.Transport, trace.WithSpanKind(kind), trace.WithTimestamp(op.Start), trace.WithAttributes(
		semconv.MessagingSystemNameKey.String(cmp.Or(systems[op.Kind], op.Kind)),
		semconv.MessagingOperationName(name), semconv.MessagingOperationTypeKey.String(name),
		semconv.MessagingDestinationName(op.Transport), semconv.MessagingMessageID(printable(op.MessageID)),
		attribute.String("msgctl.message.type", printable(op.Type)), attribute.Int("msgctl.attempt", op.Attempt)))
	return &Span{span}
}

// printable returns a short copy of a text in valid UTF-8. The copy does not keep the whole message
// in memory, and a span with invalid UTF-8 would fail the export of its whole batch.
func printable(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), 500)], "\uFFFD"))
}

// Context returns the span as its children name it.
func (s *Span) Context() envelope.TraceContext {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), s.span), carrier)
	return envelope.TraceContext{Parent: carrier["traceparent"], State: carrier["tracestate"]}
}

// TraceID returns the id of the span's trace, or "" if s is nil.
func (s *Span) TraceID() string {
	if s == nil {
		return ""
	}
	return s.span.SpanContext().TraceID().String()
}

// End completes the span. The cause is zero after a success.
func (s *Span) End(at time.Time, outcome string, cause envelope.Error) {
	s.span.SetAttributes(attribute.String("msgctl.outcome", outcome))
	if cause != (envelope.Error{}) {
		s.span.SetAttributes(semconv.ErrorTypeKey.String(printable(cmp.Or(cause.Class, "_OTHER"))))
		s.span.SetStatus(codes.Error, printable(cause.Message))
	}
	s.span.End(trace.WithTimestamp(at))
}

// ids derives the trace of a message without a parent from its message id.
// All its spans then share a trace, with nothing written to the message.
type ids struct{}

type messageID struct{}

func (g ids) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id, _ := ctx.Value(messageID{}).(string)
	sum := sha256.Sum256([]byte(id))
	return trace.TraceID(sum[:16]), g.NewSpanID(ctx, trace.TraceID{})
}

func (ids) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}
