package files

import (
	"encoding/xml"
	"errors"
	"io"
	"strings"
)

// The elements that matter in a file of XML. Each is known by its namespace, to which a file may bind any prefix.
var (
	messengerElement = xml.Name{Space: "http://symfony.com/schema/dic/symfony", Local: "messenger"}
	dbalElement      = xml.Name{Space: "http://symfony.com/schema/dic/doctrine", Local: "dbal"}
	importElement    = xml.Name{Space: "http://symfony.com/schema/dic/services", Local: "import"}
)

// elementsOf returns the names of the elements in a text of XML.
func elementsOf(text string) (map[xml.Name]bool, error) {
	dec := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(text, "?")))
	dec.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil } // the names that matter are ASCII
	found := map[xml.Name]bool{}
	for {
		token, err := dec.Token()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if start, ok := token.(xml.StartElement); ok {
			found[start.Name] = true
		}
	}
}
