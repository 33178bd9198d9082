// Package tree holds YAML settings as Symfony sees them: keys keep their case
// and order, overlays merge key by key, and every value knows its file and line.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxNodes bounds what aliases may expand to.
const maxNodes = 200_000

// Kind is the shape of a Node.
type Kind int

// The shapes of a Node.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

// Node is one value. The methods of a nil *Node treat it as Null.
type Node struct {
	Kind   Kind
	Key    string  // in its parent, if that is a Map
	Path   string  // the keys from the top, for messages
	Source string  // "file:line", or the variable or flag that gave it
	Text   string  // of a Scalar
	Typed  bool    // the Scalar is a number or a boolean
	Tag    string  // an application tag such as !php/const
	KeyTag string  // the same, on its key
	Items  []*Node // of a List or a Map
}

// Parse reads one YAML document whose top level is a map, or empty.
func Parse(file string, data []byte) (*Node, error) {
	var doc, extra yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(data))
	if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %s: correct the YAML (indent with spaces, and quote a value that starts with %%)",
			file, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	if err := dec.Decode(&extra); !errors.Is(err, io.EOF) && (err != nil || extra.Content[0].ShortTag() != "!!null") {
		return nil, fmt.Errorf("%s: holds more than one YAML document: remove the \"---\" between them", file)
	}
	r := reader{file: file}
	root, err := r.node(doc.Content[0], "")
	if err == nil && root.Kind != Map && root.Kind != Null {
		err = root.Errorf(`expected settings in the form "key: value"`)
	}
	return root, err
}

type reader struct {
	file  string
	nodes int
	open  []*yaml.Node
}

func (r *reader) node(y *yaml.Node, path string) (*Node, error) {
	n := &Node{Path: path, Source: fmt.Sprintf("%s:%d", r.file, y.Line)}
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	r.nodes++
	if r.nodes > maxNodes || slices.Contains(r.open, y) {
		return nil, fmt.Errorf("%s: the file and its aliases expand to more than %d values: shorten it", n.Source, maxNodes)
	}
	r.open = append(r.open, y)
	defer func() { r.open = r.open[:len(r.open)-1] }()

	if !strings.HasPrefix(y.ShortTag(), "!!") {
		n.Tag = y.Tag
	}
	switch {
	case y.Kind == yaml.MappingNode:
		n.Kind = Map
		return n, r.entries(n, y.Content)
	case y.Kind == yaml.SequenceNode:
		n.Kind = List
		for _, item := range y.Content {
			child, err := r.node(item, path)
			if err != nil {
				return nil, err
			}
			n.Items = append(n.Items, child)
		}
	case y.ShortTag() != "!!null":
		n.Kind, n.Text, n.Typed = Scalar, y.Value, slices.Contains([]string{"!!int", "!!float", "!!bool"}, y.ShortTag())
	}
	return n, nil
}

func (r *reader) entries(n *Node, pairs []*yaml.Node) error {
	var inherited []*Node // through "<<"
	has := map[string]bool{}
	for pair := range slices.Chunk(pairs, 2) {
		key, path := pair[0], n.Path
		merge := key.ShortTag() == "!!merge"
		if !merge {
			path = strings.TrimPrefix(path+"."+key.Value, ".")
		}
		child, err := r.node(pair[1], path)
		if err != nil {
			return err
		}
		child.Key, child.Source = key.Value, fmt.Sprintf("%s:%d", r.file, key.Line)
		if !strings.HasPrefix(key.ShortTag(), "!!") {
			child.KeyTag = key.Tag
		}
		switch {
		case merge && child.Kind == List:
			for _, item := range child.Items {
				inherited = append(inherited, item.Entries()...)
			}
		case merge:
			inherited = append(inherited, child.Entries()...)
		case has[child.Key]:
			return child.Errorf("the key stands twice: remove one")
		default:
			n.Items, has[child.Key] = append(n.Items, child), true
		}
	}
	for _, child := range inherited {
		if !has[child.Key] {
			n.Items, has[child.Key] = append(n.Items, child), true
		}
	}
	return nil
}

// Is reports whether the node has that shape.
func (n *Node) Is(kind Kind) bool { return n == nil && kind == Null || n != nil && n.Kind == kind }

// Entries returns the values of a Map, in order.
func (n *Node) Entries() []*Node {
	if !n.Is(Map) {
		return nil
	}
	return n.Items
}

// Get follows keys down from n, and returns nil where one is missing.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		i := slices.IndexFunc(n.Entries(), func(child *Node) bool { return child.Key == key })
		if i < 0 {
			return nil
		}
		n = n.Items[i]
	}
	return n
}

// Expand turns a scalar into a Map that holds it under key, as Symfony's
// short forms do. Other shapes stay as they are.
func (n *Node) Expand(key string) {
	if n.Is(Scalar) {
		child := *n
		child.Key = key
		n.Kind, n.Text, n.Tag, n.Items = Map, "", "", []*Node{&child}
	}
}

// Merge lays over on base: maps merge by key, and any other value replaces.
// An empty value in place of a map changes nothing.
func Merge(base, over *Node) *Node {
	switch {
	case over == nil || base.Is(Map) && over.Kind != Scalar && len(over.Items) == 0:
		return base
	case !base.Is(Map) || !over.Is(Map):
		return over
	}
	merged := *base
	merged.Items = slices.Clone(base.Items)
	places := make(map[string]int, len(base.Items))
	for i, child := range base.Items {
		places[child.Key] = i
	}
	for _, child := range over.Items {
		if i, found := places[child.Key]; found {
			merged.Items[i] = Merge(merged.Items[i], child)
		} else {
			merged.Items = append(merged.Items, child)
		}
	}
	return &merged
}

// Where says where the node stands.
func (n *Node) Where() string {
	if n.Path == "" {
		return n.Source
	}
	return n.Source + ": " + n.Path
}

// Errorf returns an error that says where the node stands.
func (n *Node) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", n.Where(), fmt.Errorf(format, args...))
}
