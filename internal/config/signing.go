package config

import (
	"cmp"
	"fmt"

	"msgctl/internal/config/tree"
)

// readSecrets finds the secrets that sign messages. A secret that cannot be resolved, such as one in Symfony's vault, is left out.
func (l *loader) readSecrets() {
	n := cmp.Or(l.settings.Get("serializer", "signing_secret"), l.app.Secret, &tree.Node{Kind: tree.Scalar, Text: "%env(APP_SECRET)%"})
	nodes := []*tree.Node{n}
	if n.Is(tree.List) {
		nodes = n.Items
	}
	for i, n := range nodes {
		r := l.reader(nil)
		if secret := r.text(n); secret != "" && r.err == nil {
			l.secrets = append(l.secrets, secret)
		} else if i == 0 { // only the first secret may sign, so without it msgctl uses none
			return
		}
	}
}

func (l *loader) readSigning(t *Transport, r *reader, n *tree.Node) {
	t.Signing.Required = r.enabled(n)
	inApp := l.reader(nil).enabled(l.appSettings.Get("transports", t.Name, "sign"))
	t.AppSigns = inApp
	switch {
	case inApp && !t.Signing.Required:
		r.fail(n, "the application signs this transport, and would refuse what msgctl writes: turn signing off there")
	case t.Signing.Required && len(l.secrets) == 0 && inApp:
		t.NeedsPHP = n.Errorf("msgctl has no secret to sign with: set APP_SECRET or serializer.signing_secret, or use the bridge")
		t.RelayErr = t.NeedsPHP
	case t.Signing.Required && len(l.secrets) == 0:
		r.fail(n, "msgctl has no secret to sign with: set APP_SECRET, or serializer.signing_secret")
	case t.Signing.Required && t.InApp && !inApp:
		l.Warnings = append(l.Warnings, fmt.Sprintf("transport %q has sign only in %s, and not in the application: "+
			"what the application sends unsigned will be set aside", t.Name, FileName))
	}
}

// checkSigning refuses a signing transport whose outbox or failure transport does not sign. msgctl would
// otherwise sign any message that someone had put there, when it moves that message on.
func (l *loader) checkSigning() error {
	for _, t := range l.Transports {
		t.Signing.Failures = l.TakesFailures(t.Name)
		for _, other := range l.Transports {
			role := "outbox"
			if other.Name == t.FailureTransport {
				role = "failure transport"
			} else if other.Name != t.Outbox && other.RelayTo != t.Name {
				continue
			}
			if t.Signing.Required && !other.Signing.Required && other.ConsumeErr == nil {
				return fmt.Errorf("transport %q signs its messages, and its %s %q does not: give that one \"sign: true\" too", t.Name, role, other.Name)
			}
		}
	}
	return nil
}
