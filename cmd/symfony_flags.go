package cmd

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"msgctl/internal/config"
)

// reach says how a flag of consume gets to the application's messenger:consume.
type reach int

const (
	// applied flags are msgctl's to carry out, for every transport.
	applied reach = iota
	// toAll flags are passed on to each process, whether its messages come from msgctl or not.
	toAll
	// toSymfonysOwn flags are applied to the transports that msgctl reads, and are passed on for those that it leaves to Symfony.
	toSymfonysOwn
	// ownOnly flags concern the transports that msgctl reads. They are refused if there is none, and otherwise the log says so.
	ownOnly
	// refused flags cannot be given together with a transport that is left to Symfony.
	refused
)

// flagReach has every flag that consume takes. A flag for the settings or the handler is applied by choosing those.
var flagReach = map[string]reach{
	"limit": toAll, "failure-limit": toAll, "memory-limit": toAll, "time-limit": toAll, "bus": toAll, "no-reset": toAll,
	"verbose": toAll, "quiet": toAll, "silent": toAll, "no-interaction": toAll, "no-debug": toAll, "ansi": toAll, "no-ansi": toAll,

	"sleep": toSymfonysOwn, "fetch-size": toSymfonysOwn, "keepalive": toSymfonysOwn,
	"concurrency": ownOnly, "handler-timeout": ownOnly,
	"queues": refused,

	"all": applied, "exclude-receivers": applied, "until-empty": applied, "listen": applied, "help": applied,
	"stop-timeout": applied, "heartbeat-timeout": applied, "log-format": applied,
	"exec": applied, "worker": applied, "http": applied, "sql": applied,
	"env": applied, "project-dir": applied, "config": applied, "database-url": applied, "listen-url": applied,
	"failure-transport": applied, "symfony-version": applied, "timezone": applied,
}

// symfonyKnows reports whether the application's messenger:consume has a flag.
func symfonyKnows(version config.Version, flag string) bool {
	switch flag {
	case "keepalive", "silent":
		return version.AtLeast(7, 2)
	case "fetch-size":
		return version.AtLeast(8, 1)
	default:
		return true
	}
}

// givenFlags returns those of one reach that the user has given, on the command line or by a variable.
func givenFlags(app *app, wanted reach) (given []*pflag.Flag) {
	for _, name := range slices.Sorted(maps.Keys(flagReach)) {
		if f := app.flags.Lookup(name); f != nil && flagReach[name] == wanted && (f.Changed || f.Value.String() != f.DefValue) {
			given = append(given, f)
		}
	}
	return given
}

// symfonyFlags returns the given flags of one reach, as Symfony spells them.
func symfonyFlags(app *app, wanted reach) (args []string) {
	for _, f := range givenFlags(app, wanted) {
		arg := spell(f)
		if !symfonyKnows(app.config.SymfonyVersion, f.Name) {
			arg = map[string]string{"silent": "--quiet"}[f.Name]
		}
		if arg != "" {
			args = append(args, arg)
		}
	}
	return args
}

// spell returns "" for a flag whose value turns it off.
func spell(f *pflag.Flag) string {
	value := f.Value.String()
	switch v := f.Value.(type) {
	case *bytesValue:
		value = strconv.FormatInt(int64(*v), 10)
	case *secondsValue:
		seconds := time.Duration(*v).Seconds()
		if f.Name == "sleep" {
			return "--sleep=" + strconv.FormatFloat(seconds, 'f', -1, 64)
		}
		value = strconv.Itoa(int(math.Ceil(seconds)))
	case *anyValue: // which has its equals sign
		value = strings.TrimPrefix(value, "=")
	}
	switch {
	case value == "" || value == "false" || value == "0" && f.Name != "no-reset":
		return ""
	case value == "true" && f.Name != "bus":
		return "--" + f.Name
	case f.Name == "verbose":
		count, _ := strconv.Atoi(value)
		return "-" + strings.Repeat("v", min(count, 3))
	default:
		return "--" + f.Name + "=" + value
	}
}

// checkReach keeps a flag from being ignored in silence, for the transports that are left to Symfony.
func checkReach(app *app, own, symfonys []*config.Transport) error {
	if len(symfonys) == 0 {
		return nil
	}
	names := strings.Join(namesOf(symfonys), ", ")
	if flags := givenFlags(app, refused); len(flags) > 0 {
		return fmt.Errorf("--%s does not reach Symfony's worker, which runs %s: leave one or the other out", flags[0].Name, names)
	}
	unknown := slices.DeleteFunc(givenFlags(app, toSymfonysOwn), func(f *pflag.Flag) bool {
		return symfonyKnows(app.config.SymfonyVersion, f.Name)
	})
	for _, f := range append(givenFlags(app, ownOnly), unknown...) {
		if len(own) == 0 && f.Changed {
			return fmt.Errorf("--%s does not reach Symfony's worker, which runs %s: leave it out", f.Name, names)
		}
		app.log.Info("a flag applies only to the transports that msgctl reads itself", "flag", "--"+f.Name, "not_to", names)
	}
	return nil
}
