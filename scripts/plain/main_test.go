package main

import "testing"

func TestWhatIsPlain(t *testing.T) {
	for code, plain := range map[string]bool{
		"if err := f(); err != nil {}":                             true,
		"if v, ok := m[k]; ok { use(v) }":                          true,
		"if n := f(); a {} else if n > 0 {}":                       true,
		"switch n := f(); { case n > 0: }":                         true,
		"if f(); ok {}":                                            false,
		"if err = f(); err != nil {}":                              false,
		"if n++; n > 0 {}":                                         false,
		"if a, b := f(), g(); a { use(b) }":                        false,
		"switch <-done; {}":                                        false,
		"type T struct{ a, b, c, d, e, f, g, h, i, j int }":        true,
		"type T struct{ a, b, c, d, e, f, g, h, i, j, k, l, m T }": false,
	} {
		findings, err := check("a.go", "package a; func _() { "+code+" }")
		if err != nil || (len(findings) == 0) != plain {
			t.Errorf("%s: got %v and %v", code, findings, err)
		}
	}
}
