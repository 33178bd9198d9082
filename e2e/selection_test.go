package e2e

import (
	"strings"
	"testing"
)

// These tests are about what a command takes when it is told to take all, or all that match.

func TestConsumeAllLeavesFailedMessagesAlone(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 6)
	p.fail("async", "no")
	before := p.snapshot()
	for _, choice := range []string{"--all", ".*"} {
		contains(t, p.ok("consume", choice, "--until-empty", "--exec=true").all(), "handled=0")
	}
	equal(t, "rows", p.snapshot(), before)
	contains(t, p.ok("consume", "--all", "--until-empty", "--exec=true").all(), "leaves out the failure transports")
	contains(t, p.ok("consume", "failed", "--until-empty", "--exec=true").all(), "handled=6")
}

// withTenants has five messages of one tenant in a queue, of which those with the ids 4 and 5 cannot be decoded.
func withTenants(t *testing.T, queue string) *project {
	p := newProject(t, threeQueues)
	for range 3 {
		p.insert(queue, `{"tenant":"acme"}`, `{"type":"A"}`)
	}
	p.insert(queue, `{"tenant":"acme"}`, `[]`)
	p.insert(queue, `<response><tenant>acme</tenant></response>`, `{"type":"A","Content-Type":"application/xml"}`)
	return p
}

var selectingCommands = map[string]string{
	"show async": "async", "show async --stats": "async", "export async": "async", "remove async --force": "async", "move async --to=other --force": "async",
	"failed:show": "failed", "failed:remove --force": "failed", "failed:retry --to=other --force": "failed",
}

func TestFilterNamesTheMessagesThatItCannotJudge(t *testing.T) {
	t.Parallel()
	for command, queue := range selectingCommands {
		p := withTenants(t, queue)
		contains(t, p.start(append(strings.Fields(command), "--where=tenant=acme")...).wait(2).stderr.String(), "2 messages", "id 4, 5")
		equal(t, "of those two, rows that are left", p.count("id >= 4 AND queue_name = '"+queue+"'"), 2)
	}
}

func TestFilterSaysThatNoMessageHasItsField(t *testing.T) {
	t.Parallel()
	for command, queue := range selectingCommands {
		p := withTenants(t, queue)
		p.exec("DELETE FROM messenger_messages WHERE id >= 4")
		run := func(filter string) (status int, said string) {
			proc := p.start(append(strings.Fields(command), filter)...)
			<-proc.exited
			return proc.cmd.ProcessState.ExitCode(), proc.stderr.String()
		}
		noMatch, saidOfNoMatch := run("--where=tenant=other")
		misspelt, said := run("--where=tenat=acme")
		equal(t, command+": exit status", misspelt, noMatch)
		contains(t, said, "has the field tenat")
		equal(t, command+": doubts a field that is there", strings.Contains(saidOfNoMatch, "has the field"), false)
	}
}
