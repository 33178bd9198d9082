package config

import (
	"slices"
	"strings"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony/files"
)

// The kinds of Handler.
const (
	ExecHandler   = "exec"
	WorkerHandler = "worker"
	BridgeHandler = "bridge" // its command is the application's console
	HTTPHandler   = "http"
	SQLHandler    = "sql"
)

// Handler says what runs a transport's messages.
type Handler struct {
	Kind   string
	Source string // where it is configured
	// Text is a command line for sh -c, a URL or a statement.
	Text string

	Args []string // a program and its arguments, in place of Text
	Dir  string   // where a command runs; empty for the current directory

	Secret     string // signs requests; spaces separate several
	Connection string // runs the statement; empty for the inbox's, else the default one
}

// Shell runs a handler's command line.
const Shell = "/bin/sh"

// Command returns the program and the arguments that run the handler's command, with more arguments added.
func (h *Handler) Command(more ...string) []string {
	switch {
	case h.Text == "":
		return slices.Concat(h.Args, more)
	case len(more) == 0:
		return []string{Shell, "-c", h.Text}
	default:
		return append([]string{Shell, "-c", strings.TrimSpace(h.Text) + ` "$@"`, Shell}, more...)
	}
}

func (h *Handler) withoutSource() (settings Handler) {
	if h != nil {
		settings = *h
	}
	settings.Source = ""
	return settings
}

// HandlerOf returns the handler of a transport's messages, or nil.
func (c *Config) HandlerOf(t *Transport) (*Handler, error) {
	switch {
	case c.handlerOverride != nil:
		return c.handlerOverride, nil
	case t.handler != nil || t.handlerErr != nil:
		return t.handler, t.handlerErr
	case c.handler == nil && c.handlerErr == nil && t.InApp:
		return c.bridge, nil
	default:
		return c.handler, c.handlerErr
	}
}

func expandHandler(n *tree.Node) {
	n.Get(HTTPHandler).Expand("url")
	n.Get(SQLHandler).Expand("statement")
}

// secrets reads one secret of the http handler, or a list.
func (r *reader) secrets(n *tree.Node) string {
	nodes := []*tree.Node{n}
	if n.Is(tree.List) {
		nodes = n.Items
	}
	var secrets []string
	for _, node := range nodes {
		secrets = append(secrets, strings.Fields(r.text(node))...)
	}
	if n != nil && len(secrets) == 0 {
		r.fail(n, "it is empty: give one, or leave the key out to send requests unsigned")
	}
	return strings.Join(secrets, " ")
}

func (r *reader) handler(n *tree.Node, dir string) *Handler {
	if n.Is(tree.Null) {
		return nil
	}
	if len(n.Entries()) != 1 {
		r.fail(n, "give exactly one of exec, worker, bridge, http and sql")
		return nil
	}
	// Percent signs have their own meaning in a command, a URL and SQL, so only %env(...)% and %kernel.*% are expanded.
	word := func(n *tree.Node) string {
		text, _, err := r.resolver.Expand(r.raw(n), files.CommandPlaceholders)
		if err != nil {
			r.fail(n, "%w", err)
		}
		return text
	}
	n = n.Items[0]
	h := &Handler{Kind: n.Key, Dir: dir, Source: n.Source}
	need := "a command line, or a list of a program and its arguments"
	switch {
	case h.Kind == HTTPHandler:
		need, h.Text, h.Secret = "a URL", word(n.Get("url")), r.secrets(n.Get("secret"))
	case h.Kind == SQLHandler:
		need, h.Text, h.Connection = "a statement", word(n.Get("statement")), r.text(n.Get("connection"))
	case n.Is(tree.List):
		for _, item := range n.Items {
			h.Args = append(h.Args, word(item))
		}
	default:
		h.Text = word(n)
	}
	if strings.TrimSpace(h.Text) == "" && len(h.Args) == 0 {
		r.fail(n, "the handler is empty: give %s", need)
	}
	return h
}
