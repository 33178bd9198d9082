package pg

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// sizeTextArrays has a connection make room for a whole text[] before it encodes one.
// By itself pgx grows its buffer step by step, which copies a batch of bodies about five times.
func sizeTextArrays(_ context.Context, conn *pgx.Conn) error {
	usual, _ := conn.TypeMap().TypeForOID(pgtype.TextArrayOID)
	conn.TypeMap().RegisterType(&pgtype.Type{Name: usual.Name, OID: usual.OID, Codec: sizingCodec{usual.Codec}})
	return nil
}

type sizingCodec struct{ pgtype.Codec }

func (c sizingCodec) PlanEncode(m *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, isTexts := value.([]string); !isTexts {
		return c.Codec.PlanEncode(m, oid, format, value)
	}
	return sizingPlan{c.Codec.PlanEncode(m, oid, format, pgtype.FlatArray[string]{})}
}

type sizingPlan struct{ pgtype.EncodePlan }

func (p sizingPlan) Encode(value any, buf []byte) ([]byte, error) {
	const header, lengthSize = 20, 4
	texts, size := value.([]string), header
	for _, text := range texts {
		size += lengthSize + len(text)
	}
	return p.EncodePlan.Encode(pgtype.FlatArray[string](texts), slices.Grow(buf, size))
}
