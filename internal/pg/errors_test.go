package pg

import "testing"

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
