package doctor

import (
	"context"

	"msgctl/internal/config"
)

const dropOverride = "Remove that setting from " + config.FileName +
	" and from msgctl's flags and variables, or change it in the application too."

// application names what would run differently under msgctl than under messenger:consume, or not at all.
func (e *exam) application(context.Context) {
	if err := e.config.AskErr; err != nil {
		e.find("Mend that. Until then, msgctl goes by the files, which may not say everything.", "%v", err)
	}
	if !e.config.Answered() {
		return
	}
	app, err := e.config.AsInApplication()
	if !e.ok(err) {
		return
	}
	for _, ours := range e.config.Transports {
		h, _ := e.config.HandlerOf(ours)
		bridged := h != nil && h.Kind == config.BridgeHandler && ours.RelayTo == ""
		switch theirs := app.Configured(ours.Name); {
		case theirs == nil && bridged && !e.config.TakesFailures(ours.Name):
			e.find("Add it to the application, or give it another handler.",
				"the bridge is to handle transport %q, which the application does not have", ours.Name)
		case theirs == nil:
		case e.config.LeftToSymfony(ours):
			if err := e.config.CheckLeftToSymfony(ours); err != nil {
				e.find("Until then, msgctl consume does not run it.", "%v", err)
			}
		case ours.Err == nil && theirs.Err == nil && !theirs.InProcess():
			e.compare(app, ours, theirs, bridged)
		}
	}
}

func (e *exam) compare(app *config.Config, ours, theirs *config.Transport, bridged bool) {
	if a, b := placeOf(e.config, ours), placeOf(app, theirs); a != b && a != "" && b != "" {
		e.find(dropOverride+" Two addresses of one server, such as a pooler's, do no harm.",
			"the application keeps transport %q in %s, and msgctl looks in %s", ours.Name, b, a)
	}
	if ours.Serializer != theirs.Serializer {
		e.find(dropOverride, "the application writes transport %q with the serializer %s, and msgctl expects %s",
			ours.Name, theirs.Serializer, ours.Serializer)
	}
	if bridged && ours.Retry != theirs.Retry {
		e.find(dropOverride, "the application's retry_strategy decides for transport %q, and msgctl has another, which counts only when PHP dies",
			ours.Name)
	}
	if ours.FailureTransport != theirs.FailureTransport && app.Configured(theirs.FailureTransport) != nil {
		e.find(dropOverride, "the application keeps the failures of transport %q in %q, and msgctl in %q",
			ours.Name, theirs.FailureTransport, ours.FailureTransport)
	}
}

// placeOf says where a transport's messages are, with no secret, or returns "" if that is not known.
func placeOf(cfg *config.Config, t *config.Transport) string {
	if t.Broker != nil {
		return t.Broker.Address()
	}
	conn, err := cfg.Connection(t.Queue.Connection)
	if err != nil {
		return ""
	}
	return "the queue " + t.Queue.Name + " of " + t.Queue.Table.Key() + " at " + conn.Database.String()
}
