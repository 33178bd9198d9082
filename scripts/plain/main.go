// Command plain checks the Go files under the current directory against the habits in CONTRIBUTING.md that no stock linter knows.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxFields = 12

func main() {
	var findings []string
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		found, err := check(path, nil)
		findings = append(findings, found...)
		return err
	})
	if err != nil {
		findings = append(findings, err.Error())
	}
	if len(findings) > 0 {
		fmt.Fprintln(os.Stderr, strings.Join(findings, "\n"))
		os.Exit(1)
	}
}

// check reads the file if source is nil.
func check(path string, source any) (findings []string, err error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	for node := range ast.Preorder(file) {
		if fault := faultOf(node, strings.HasSuffix(path, "_test.go")); fault != "" {
			findings = append(findings, fmt.Sprintf("%s: %s", files.Position(node.Pos()), fault))
		}
	}
	return findings, nil
}

func faultOf(node ast.Node, inTest bool) string {
	const busyHeader = "a header may declare what it tests, and do nothing else: give that step its own line"
	switch n := node.(type) {
	case *ast.IfStmt:
		if !onlyDeclares(n.Init, conditionsOf(n)) {
			return busyHeader
		}
	case *ast.SwitchStmt:
		if !onlyDeclares(n.Init, casesOf(n)) {
			return busyHeader
		}
	case *ast.StructType:
		// A struct with tags follows a format, and not its readers.
		isFormat := slices.ContainsFunc(n.Fields.List, func(f *ast.Field) bool { return f.Tag != nil })
		if fields := n.Fields.NumFields(); fields > maxFields && !isFormat && !inTest {
			return fmt.Sprintf("a struct has %d fields: keep to about ten, and group the rest by their readers", fields)
		}
	}
	return ""
}

func conditionsOf(n *ast.IfStmt) []ast.Expr {
	if next, goesOn := n.Else.(*ast.IfStmt); goesOn {
		return append(conditionsOf(next), n.Cond)
	}
	return []ast.Expr{n.Cond}
}

func casesOf(n *ast.SwitchStmt) (tested []ast.Expr) {
	if n.Tag != nil {
		tested = append(tested, n.Tag)
	}
	for _, clause := range n.Body.List {
		tested = append(tested, clause.(*ast.CaseClause).List...)
	}
	return tested
}

// onlyDeclares reports whether a header's statement is a declaration, each of whose values is tested.
func onlyDeclares(header ast.Stmt, tested []ast.Expr) bool {
	declaration, assigns := header.(*ast.AssignStmt)
	if !assigns || declaration.Tok != token.DEFINE {
		return header == nil
	}
	names := map[string]bool{}
	for _, expression := range tested {
		for node := range ast.Preorder(expression) {
			if name, ok := node.(*ast.Ident); ok {
				names[name.Name] = true
			}
		}
	}
	isTested := func(name ast.Expr) bool { return names[name.(*ast.Ident).Name] }
	if len(declaration.Rhs) == 1 {
		return slices.ContainsFunc(declaration.Lhs, isTested)
	}
	return !slices.ContainsFunc(declaration.Lhs, func(name ast.Expr) bool { return !isTested(name) })
}
