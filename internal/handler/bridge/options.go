package bridge

import "strconv"

// Options are passed on to Symfony's worker.
type Options struct {
	Env, Bus string
	// NoReset is the whole flag, such as --no-reset, or empty.
	NoReset   string
	Verbosity int
	// Transactional lists, by connection, the transports to which the application can send in a transaction there.
	Transactional map[string][]string
	// Once turns rate limiters off, as messenger:failed:retry does.
	Once bool
	Stop *Stop // may be nil
}

// ConsumeFlags returns the flags of Symfony's consume command, up to the names of the transports.
func (o Options) ConsumeFlags(memoryLimit int64) []string {
	args := []string{"--no-interaction", "--env=" + o.Env}
	if memoryLimit > 0 {
		args = append(args, "--memory-limit="+strconv.FormatInt(memoryLimit, 10))
	}
	if o.Bus != "" {
		args = append(args, "--bus="+o.Bus)
	}
	if o.NoReset != "" {
		args = append(args, o.NoReset)
	}
	if o.Verbosity > 0 {
		args = append(args, "-vv")
	} else {
		args = append(args, "--quiet")
	}
	return append(args, "--")
}
