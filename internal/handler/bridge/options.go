package bridge

import (
	"slices"

	"msgctl/internal/config"
)

// Options say how Symfony's worker is run.
type Options struct {
	Config *config.Config
	Bus    string
	// Flags are those of the user's that every messenger:consume gets.
	Flags []string
	// Once turns rate limiters off, as messenger:failed:retry does.
	Once bool
	Stop *Stop // may be nil
}

// Mode tells the bundle what a messenger:consume is started for. Without the bundle, the command refuses to start.
type Mode string

// The modes.
const (
	Piped      Mode = "pipe"       // its messages come from msgctl
	Supervised Mode = "supervised" // it reads its transports itself
	InTurn     Mode = "turn"       // as Supervised, but only for as long as its turn is renewed
)

// Consume returns the console's arguments for a worker.
func (o Options) Consume(mode Mode, moreFlags, transports []string) []string {
	command := []string{"messenger:consume", "--msgctl=" + string(mode), "--env=" + o.Config.Env}
	return slices.Concat(command, o.Flags, moreFlags, []string{"--"}, transports)
}
