package pg

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

func TestServerFaultsAreThoseThatNoStatementCauses(t *testing.T) {
	for code, want := range map[string]bool{
		"08006": true, "25006": true, "40P01": true, "53100": true, "57P01": true, "58030": true, "XX000": true,
		"23505": false, "22012": false, "25P02": false, "55P03": false, "57014": false, "53400": false, "08P01": false, "HY000": false, "": false,
	} {
		if got := IsServerFault(code); got != want {
			t.Errorf("%q: got %v", code, got)
		}
	}
}

func TestBreaksAreTheServerFaultsThatAnotherTryMayEscape(t *testing.T) {
	for code, want := range map[string]bool{
		"08006": true, "25006": true, "40001": true, "40P01": true, "57P01": true,
		"53100": false, "XX000": false, "57014": false, "25P02": false, "23505": false, "": false,
	} {
		if got := IsBreak(code); got != want {
			t.Errorf("%q: got %v", code, got)
		}
	}
}

func TestEachErrorHasItsClassAndItsNextStep(t *testing.T) {
	for code, want := range map[string]struct {
		class error
		step  string
	}{
		"28P01": {transport.ErrLogin, "check the user"},
		"25006": {transport.ErrUnreachable, "at the primary"},
		"55P03": {transport.ErrUnreachable, "pg_stat_activity"},
		"53100": {transport.ErrUnreachable, "the server's log"},
		"23505": {transport.ErrRefused, "SQLSTATE 23505"},
		"22P05": {transport.ErrUnstorable, "SQLSTATE 22P05"},
		"3D000": {nil, "create it"},
		"42501": {nil, "grant the role"},
		"42703": {nil, "setup-transports --check"},
	} {
		err := explain(config.Database{}, &pgconn.PgError{Code: code, Detail: "a row's secret"})
		for _, class := range []error{transport.ErrLogin, transport.ErrUnreachable, transport.ErrRefused} {
			if errors.Is(err, class) != errors.Is(want.class, class) {
				t.Errorf("%s: %v is wrongly classed as to %q", code, err, class)
			}
		}
		if !strings.Contains(err.Error(), want.step) || strings.Contains(err.Error(), "secret") || SQLState(err) != code {
			t.Errorf("%s: got %v", code, err)
		}
	}
}
