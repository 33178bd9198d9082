package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// presizeTextArrays has a connection make room for a whole text[] before it encodes one. By itself,
// pgx grows its buffer step by step, and so allocates five times the size of a batch of messages.
func presizeTextArrays(_ context.Context, conn *pgx.Conn) error {
	t, _ := conn.TypeMap().TypeForOID(pgtype.TextArrayOID)
	conn.TypeMap().RegisterType(&pgtype.Type{Name: t.Name, OID: t.OID, Codec: presizingCodec{t.Codec}})
	return nil
}

type presizingCodec struct{ pgtype.Codec }

func (c presizingCodec) PlanEncode(m *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	plan := c.Codec.PlanEncode(m, oid, format, value)
	if _, isTexts := value.(pgtype.FlatArray[string]); isTexts && plan != nil {
		return presizingPlan{plan}
	}
	return plan
}

type presizingPlan struct{ pgtype.EncodePlan }

func (p presizingPlan) Encode(value any, buf []byte) ([]byte, error) {
	const arrayHeader, elementHeader = 20, 4
	size := arrayHeader
	for _, text := range value.(pgtype.FlatArray[string]) {
		size += elementHeader + len(text)
	}
	return p.EncodePlan.Encode(value, slices.Grow(buf, size))
}
