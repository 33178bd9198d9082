package cmd

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler/bridge"
	"msgctl/internal/symfony"

	"msgctl/internal/consume"
	"msgctl/internal/fleet"
	"msgctl/internal/supervise"
)

// releaseDir returns the project directory with its symbolic links resolved, since a later deploy will point those links elsewhere.
func releaseDir(project string) string {
	project, _ = filepath.Abs(project)
	dir, _ := filepath.EvalSymlinks(project)
	return cmp.Or(dir, project)
}

// newStop ties the application's PHP processes to the worker's stop, which requestStop begins.
func newStop(ctx context.Context, app *app, startedAt time.Time, requestStop func()) *bridge.Stop {
	return &bridge.Stop{
		Begun: ctx, Signal: app.signals.first, Signals: app.config.StopSignals,
		StartedAt: startedAt,
		Request: func(reason string) {
			app.log.Info("stopping, so that the supervisor starts the worker anew", "reason", reason)
			requestStop()
		},
	}
}

// superviseSymfony runs Symfony's workers for the transports until ctx ends. The wait function returns once those workers have exited.
func superviseSymfony(
	ctx context.Context, app *app, opts consume.Options, transports []*config.Transport, requestStop func(),
) (workers supervise.Workers, wait func(), err error) {
	if len(transports) == 0 {
		return nil, func() {}, nil
	}
	cfg, stop := app.config, opts.Handlers.Bridge.Stop
	db, home, err := fleet.SymfonyHome(ctx, cfg, app.set, transports)
	if err != nil {
		return nil, nil, err
	}
	console, err := supervise.NewConsole(cfg.Console, opts.Handlers.Options, opts.Handlers.Bridge, symfonyFlags(app, toSymfonysOwn))
	if err != nil {
		return nil, nil, err
	}

	var running sync.WaitGroup
	for i, group := range supervise.Groups(transports) {
		w := &supervise.Worker{
			Transports: namesOf(group), Schedule: group[0].TakesTurns(), Timeout: opts.HeartbeatTimeout, Log: app.log, RequestStop: requestStop,
		}
		w.Consume = func(ctx context.Context, started func(int), turnEnds <-chan time.Time) bool {
			return console.Consume(ctx, w.Transports, started, turnEnds)
		}
		w.StopsAll = func(well bool) bool {
			return well && (opts.Limit > 0 || opts.FailureLimit > 0) || wasAskedToStop(cfg.App, stop, w.Transports)
		}
		if home != nil {
			member := opts.Member
			member.ID, member.Timeout = fmt.Sprintf("%s/%d", member.ID, i+1), opts.HeartbeatTimeout
			w.Member = fleet.JoinAsSymfony(db, home, member, group)
		}
		workers = append(workers, w)
		running.Go(func() { w.Run(ctx) })
	}
	return workers, func() {
		running.Wait()
		console.Close()
	}, nil
}

func wasAskedToStop(application *symfony.Application, stop *bridge.Stop, transports []string) bool {
	if application == nil {
		return false
	}
	defer application.Rest()
	at, _ := application.StopRequestedAt(transports) // an application that does not start cannot run a worker either
	return stop.NoteRequest(at)
}

func namesOf(transports []*config.Transport) (names []string) {
	for _, t := range transports {
		names = append(names, t.Name)
	}
	return names
}
