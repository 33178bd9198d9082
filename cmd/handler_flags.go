package cmd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"msgctl/internal/config"
	"msgctl/internal/consume"
	"msgctl/internal/tracing"
	"msgctl/internal/transport"
)

var handlerKinds = []string{config.ExecHandler, config.WorkerHandler, config.HTTPHandler, config.SQLHandler}

// addHandlerFlags declares the flags of every command that runs handlers.
func addHandlerFlags(flags *pflag.FlagSet, opts *consume.Options) {
	opts.Pace = consume.Pace{Concurrency: consume.Range{Min: 1, Max: 1}, Sleep: time.Second, Keepalive: 5 * time.Second}
	opts.HeartbeatTimeout = 15 * time.Second
	flags.String("exec", "", "run this `command` for each message, with the payload on stdin")
	flags.String("worker", "", "keep this `command` running, and give it one record a line")
	flags.String("http", "", "post each payload to this `URL`, signed with MSGCTL_HTTP_SECRET")
	flags.String("sql", "", "run this `statement` for each message, with @payload bound")
	flags.Var((*rangeValue)(&opts.Concurrency), "concurrency", "messages to handle at once; a range follows the backlog")
	flags.Var((*secondsValue)(&opts.HeartbeatTimeout),
		"heartbeat-timeout", "the silence after which other workers take over this one's messages")
	flags.Var(optionalSeconds{&opts.HandlerTimeout},
		"handler-timeout", "end a handler that runs longer, and retry its message; 0 for never (default 30s for http, else never)")
	flags.Var((*secondsValue)(&opts.StopTimeout), "stop-timeout", "in a stop, wait only this long for handlers and their processes")
	flags.VarPF((*secondsValue)(&opts.Keepalive), "keepalive", "", "refresh claims at least this often").NoOptDefVal = "5"
	fromEnvironment(flags, "exec", "worker", "http", "sql", "concurrency", "handler-timeout", "stop-timeout", "keepalive", "heartbeat-timeout")
}

// handlerFromFlags returns the handler that a flag gives, else a variable, else nil.
func handlerFromFlags(app *app) (*config.Handler, error) {
	for _, flagged := range []bool{true, false} {
		var found *config.Handler
		for _, kind := range handlerKinds {
			f := app.flags.Lookup(kind)
			switch line := f.Value.String(); {
			case f.Changed != flagged || !f.Changed && line == "":
			case strings.TrimSpace(line) == "": // the shell would report success, and every message would be deleted
				return nil, fmt.Errorf("%s is empty: give it a value", app.sourceOf(kind))
			case found != nil:
				return nil, fmt.Errorf("%s and %s exclude each other: give one", app.sourceOf(found.Kind), app.sourceOf(kind))
			default:
				found = &config.Handler{Kind: kind, Text: line, Source: app.sourceOf(kind)}
			}
		}
		if found != nil {
			return found, nil
		}
	}
	return nil, nil
}

// newWorker completes opts and resolves the settings of a worker. It connects to nothing.
func newWorker(app *app, inputs []consume.Input, opts *consume.Options) (*consume.Worker, error) {
	if opts.Keepalive == 0 {
		return nil, errors.New("--keepalive must be above 0: claims are always refreshed")
	}
	if opts.HeartbeatTimeout < time.Second {
		return nil, errors.New("--heartbeat-timeout is too short to tell a death from a delay: give at least 1s")
	}
	if err := app.config.CheckOutboxes(); err != nil {
		return nil, err
	}
	for _, name := range app.config.UnguardedRelays() {
		app.warn(fmt.Sprintf("the application does not know yet that %q is an outbox, so messenger:consume would handle its messages: "+
			"run php bin/console cache:clear", name))
	}
	host, _ := os.Hostname() // it is only shown
	opts.Member = transport.Member{ID: rand.Text(), Host: host, PID: os.Getpid(), Directory: releaseDir(app.config.Dir), Version: version()}
	h := &opts.Handlers
	h.Stdout, h.Log, h.LogLine = app.stdout, app.log, app.logHandlerLine
	opts.AppLogsOutcomes = app.verbosity > 1
	h.MemoryLimit = opts.MemoryLimit
	h.HTTPSecret = os.Getenv(variableOf("http-secret")) // it has no flag, because ps would show the secret
	h.Bridge.Config, h.Bridge.Flags = app.config, symfonyFlags(app, toAll)
	h.EndSessions = app.set.EndSessions
	var err error
	// The OTEL_* variables may be meant for the application, so a mistake in them does not stop the worker.
	opts.Tracer, err = tracing.New(app.signals.stop, version(), app.log)
	if err != nil {
		app.log.Warn("running without tracing", "reason", err)
	}
	return consume.New(app.signals.abort, app.config, app.set, inputs, *opts)
}
