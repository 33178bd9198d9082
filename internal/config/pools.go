package config

import (
	"cmp"
	"strings"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony/files"
)

// Pool is a worker that msgctl run keeps running.
type Pool struct {
	Name       string
	Transports []string
	Flags      []PoolFlag
	Where      string // its place in the settings, for an error
}

// PoolFlag is a flag of consume, without its dashes. A list gives one for each value.
type PoolFlag struct{ Name, Value, Where string }

// LoadPools reads only the files, so it works for a release that does not boot.
func LoadPools(opts Options) (pools []Pool, err error) {
	app, filesErr := files.Read(opts.ProjectDir, opts.Env, "", opts.LookupEnv)
	if app == nil {
		return nil, filesErr
	}
	own, err := readFile(opts, app.Env)
	if err != nil {
		return nil, err
	}
	r, all := &reader{resolver: app.Resolver}, own.Get("pools")
	if !all.Is(tree.Map) && !all.Is(tree.Null) {
		r.fail(all, "expected a map in the form \"name: {transports: [high, low]}\"")
	}
	for _, n := range all.Entries() {
		pools = append(pools, r.pool(n))
	}
	return pools, r.err
}

func (r *reader) pool(n *tree.Node) Pool {
	p := Pool{Name: n.Key, Where: n.Where()}
	if n.Get("transports").Is(tree.Null) && n.Get("all").Is(tree.Null) {
		r.fail(cmp.Or(n.Get("transports"), n), "the pool names no transport: write it as in {transports: [high, low]}")
	}
	for _, setting := range n.Entries() {
		values := []*tree.Node{setting}
		if setting.Is(tree.List) {
			values = setting.Items
		}
		for _, value := range values {
			text := r.text(value)
			switch {
			case value.Is(tree.Null):
			case setting.Key == "transports":
				p.Transports = append(p.Transports, text)
			default:
				p.Flags = append(p.Flags, PoolFlag{strings.ReplaceAll(setting.Key, "_", "-"), text, setting.Where()})
			}
		}
	}
	return p
}
