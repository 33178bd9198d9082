package symfony

import "encoding/json"

// Answer is what an application says of its settings. It holds secrets.
type Answer struct {
	Settings  json.RawMessage     // in the shape of the YAML files, placeholders included
	Variables map[string]Variable // by what stands inside %env()%
	Types     map[string]string   // the class of each serializedTypeName
	// Built describes the transports that a decorator or a factory of the application's own has a hand in.
	Built map[string]Built
	// Outboxes and Relays are what the bundle has read in msgctl.yaml: the outbox of each transport, and the transports with relay_to.
	Outboxes map[string]string
	Relays   []string
	// Deduplicates is set if a message can hold a lock.
	Deduplicates bool

	Symfony  string
	Timezone string // of the times that its Doctrine transport writes
	// ForkingTakes is what its PHP lacks for slots that share their compiled code, if anything.
	ForkingTakes string
	// Protocol and Release are the bundle's, as they were when the container was compiled.
	Protocol int
	Release  string
}

// Variable is the value of an %env()% expression.
type Variable struct {
	Value []byte
	Real  []byte // the real environment variable behind the expression, as PHP sees it
}

// Built is what a transport has turned out to be. It is zero for one of Symfony's own on a broker.
type Built struct {
	Class string // if that is not one of Symfony's own
	DSN   string // of a Doctrine transport
	Error string // the class of the exception, if it could not be built
}

// Place is where one of the application's connections really leads.
type Place struct {
	Database string
	// Switched is set if a plain connection with the same settings leads to another database or server.
	Switched bool
	// Schemas has the schema of each table that a plain connection would look for in another.
	Schemas map[string]string
	Error   string // why the application could not tell
}
