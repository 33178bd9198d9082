package tree

import (
	"encoding/json"
	"fmt"
	"strings"
)

// FromJSON reads one value, and keeps the order of its keys. Every node gets the same source.
func FromJSON(source string, dec *json.Decoder) (*Node, error) {
	dec.UseNumber()
	return fromJSON(&Node{Source: source}, dec)
}

func fromJSON(n *Node, dec *json.Decoder) (*Node, error) {
	token, err := dec.Token()
	switch token {
	case nil:
		return n, err
	case json.Delim('{'):
		n.Kind = Map
	case json.Delim('['):
		n.Kind = List
	default:
		_, isText := token.(string)
		n.Kind, n.Text, n.Typed = Scalar, fmt.Sprint(token), !isText
		return n, nil
	}
	for dec.More() {
		child := &Node{Source: n.Source, Path: n.Path}
		if n.Kind == Map {
			key, _ := dec.Token() // an error comes again with the value
			child.Key = fmt.Sprint(key)
			child.Path = strings.TrimPrefix(n.Path+"."+child.Key, ".")
		}
		if _, err := fromJSON(child, dec); err != nil {
			return nil, err
		}
		n.Items = append(n.Items, child)
	}
	_, err = dec.Token()
	return n, err
}
