package sql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"msgctl/internal/handler"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// parameter is a value that a statement can name, as in @payload.
type parameter struct {
	oid   uint32
	value func(*handler.Request) []byte
}

var parameters = pgx.NamedArgs{
	"payload":     parameter{pgtype.JSONBOID, func(r *handler.Request) []byte { return r.Payload }},
	"message_id":  parameter{pgtype.TextOID, func(r *handler.Request) []byte { return []byte(r.MessageID) }},
	"type":        parameter{pgtype.TextOID, func(r *handler.Request) []byte { return []byte(r.Type) }},
	"transport":   parameter{pgtype.TextOID, func(r *handler.Request) []byte { return []byte(r.Transport) }},
	"traceparent": parameter{pgtype.TextOID, func(r *handler.Request) []byte { return append([]byte{}, r.Trace.Parent...) }},
	"attempt":     parameter{pgtype.Int4OID, func(r *handler.Request) []byte { return []byte(strconv.Itoa(r.Attempt)) }},
}

var (
	notCode = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|\$\$.*?\$\$`)
	// Anything else either takes no parameter or ends our transaction. An empty one would acknowledge every message.
	plainStatement = regexp.MustCompile(`(?i)^[\s(]*(?:select|insert|update|delete|merge|with|call)\b`)
	positional     = regexp.MustCompile(`\B\$\d`)
)

// statement is the user's SQL, with its names turned into bound parameters.
type statement struct {
	sql        string
	oids       []uint32
	parameters []parameter
}

func parseStatement(text string) (*statement, error) {
	text = strings.TrimPrefix(text, "\ufeff")
	switch code := notCode.ReplaceAllString(text, " "); {
	case !plainStatement.MatchString(code):
		return nil, errors.New("give one SELECT, INSERT, UPDATE, DELETE, MERGE or CALL, and put anything more in a function")
	case positional.MatchString(code):
		return nil, errors.New("it has a parameter such as $1: write @payload, @message_id, @type, @transport, @attempt or @traceparent")
	}
	sql, args, err := parameters.RewriteQuery(context.Background(), nil, text, nil)
	s := &statement{sql: sql}
	for i, arg := range args {
		p, known := arg.(parameter)
		if !known {
			return nil, fmt.Errorf("its parameter number %d has an unknown name: "+
				"use @payload, @message_id, @type, @transport, @attempt or @traceparent", i+1)
		}
		s.oids, s.parameters = append(s.oids, p.oid), append(s.parameters, p)
	}
	return s, err
}

func (s *statement) values(r *handler.Request) [][]byte {
	values := make([][]byte, len(s.parameters))
	for i, p := range s.parameters {
		values[i] = p.value(r)
	}
	return values
}
