package cmd

import (
	"errors"
	"fmt"
	"strings"

	"msgctl/internal/browse"
	"msgctl/internal/failed"
)

// leftOver names the messages that a command has not found, could not judge, or has not done.
func leftOver(cursor *browse.Cursor, report *failed.Report) error {
	var causes errorList
	if missing := cursor.Missing(); len(missing) > 0 {
		causes = append(causes, notFound(cursor, missing).Error())
	}
	if cursor.Gaps.Unjudged > 0 {
		causes = append(causes, unjudgedText(cursor.Transport.Name, &cursor.Gaps))
		if hint := absentText(cursor); hint != "" {
			causes = append(causes, hint)
		}
	}
	for _, s := range report.Stayed {
		causes = append(causes, fmt.Sprintf("%s left in place (id %s): %s", messages(s.Count), idsText(s.IDs, s.Count), s.Reason))
	}
	if len(causes) > 0 {
		return problem{causes}
	}
	return nil
}

// idsText lists the first few ids of so many.
func idsText(ids []string, count int) string {
	if count > len(ids) {
		return strings.Join(ids, ", ") + ", ..."
	}
	return strings.Join(ids, ", ")
}

func unjudgedText(transportName string, gaps *browse.Gaps) string {
	return fmt.Sprintf("the filter has passed over %s of %q that it cannot read (id %s): look at each, and select it by its id",
		messages(gaps.Unjudged), transportName, idsText(gaps.IDs, gaps.Unjudged))
}

// absentText says that a field of --where may be misspelt, or returns "".
func absentText(cursor *browse.Cursor) string {
	absent := cursor.AbsentFields()
	if len(absent) == 0 {
		return ""
	}
	return fmt.Sprintf("no message there has the field %s, so check its name with %s ID", strings.Join(absent, " or "), listCommand(cursor))
}

// noteAbsent is for a command that takes "no match" for a success. If it ends with leftOver's error, that says the same.
func noteAbsent(app *app, cursor *browse.Cursor) {
	if hint := absentText(cursor); hint != "" && cursor.Gaps.Unjudged == 0 {
		app.tell(errors.New(hint))
	}
}

// noMatch is the error of a filter that has judged every message, and matched none.
func noMatch(cursor *browse.Cursor, filter browse.Filter) error {
	name := cursor.Transport.Name
	switch hint := absentText(cursor); {
	case hint != "":
		return fmt.Errorf("no message in %q matches the filter: %s", name, hint)
	case len(cursor.Similar) > 0:
		return fmt.Errorf("no message in %q matches the filter: %s", name, suggestClass(cursor))
	case strings.Contains(filter.Error+filter.Cause, "*"):
		return fmt.Errorf("no message in %q matches the filter, in which * is no wildcard: give only a part of the error that has none", name)
	default:
		return fmt.Errorf("no message in %q matches the filter: see what there is with %s", name, listCommand(cursor))
	}
}

func suggestClass(cursor *browse.Cursor) string {
	return fmt.Sprintf("did you mean --class-filter '%s'?", clip(strings.Join(cursor.Similar, "' or '"), 500))
}

func listCommand(cursor *browse.Cursor) string {
	if cursor.HasFailures() {
		return "msgctl failed:show"
	}
	return "msgctl show " + cursor.Transport.Name
}

func notFound(cursor *browse.Cursor, ids []string) error {
	return fmt.Errorf("no message in %q has the id %s: see what there is with %s",
		cursor.Transport.Name, clip(strings.Join(ids, ", "), 200), listCommand(cursor))
}
