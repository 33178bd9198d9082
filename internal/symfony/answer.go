package symfony

import "encoding/json"

// Answer is what the bridge's command msgctl:settings says. It holds secrets.
type Answer struct {
	Settings  json.RawMessage     // in the shape of the YAML files, placeholders included
	Variables map[string]Variable // by what stands inside %env()%
	Types     map[string]string   // the class of each serializedTypeName
	Symfony   string
	Protocol  int    // of the bridge, as it was when the container was compiled
	Directory string // of the project, as PHP sees it
	// ReplacedBy is another directory, from which messenger:stop-workers has been run.
	ReplacedBy string `json:"replaced_by"`
}

// Variable is the value of an %env()% expression.
type Variable struct {
	Value []byte
	Real  []byte // the real environment variable behind the expression, as PHP sees it
}
