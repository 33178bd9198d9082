package cmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
)

func newConfigCommand(app *app) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:     "config",
		Short:   "Show the settings, and where each came from",
		Long:    "Show the resolved settings and where each came from, with secrets masked. It connects to nothing.",
		Example: "  msgctl config --env prod\n  msgctl config --format json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := app.load(toRead, nil); err != nil {
				return err
			}
			if format == jsonFormat {
				return app.printJSON(describeConfig(app.config), "    ")
			}
			return printConfig(app, describeConfig(app.config))
		},
	}
	cmd.Flags().Var(formatOf(&format), "format", "how to print")
	return cmd
}

// configView is the JSON of the config command.
type configView struct {
	Env              string                    `json:"app_env"`
	SettingsFrom     string                    `json:"settings_from"` // application or files
	SymfonyVersion   *string                   `json:"symfony_version"`
	Timezone         string                    `json:"timezone"`
	FailureTransport *string                   `json:"failure_transport"`
	IdentityStamps   bool                      `json:"identity_stamps"`
	Sources          config.Sources            `json:"sources"`
	Transports       []transportView           `json:"transports"`
	Connections      map[string]map[string]any `json:"connections"`
	Routing          map[string][]string       `json:"routing"`
}

type transportView struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	DSN  string `json:"dsn,omitempty"`
	*queueView
	MaxRetries       int                `json:"max_retries"`
	Delay            int64              `json:"delay"`
	Multiplier       float64            `json:"multiplier"`
	MaxDelay         int64              `json:"max_delay"`
	Jitter           float64            `json:"jitter"`
	FailureTransport string             `json:"failure_transport,omitempty"` // if it has its own
	Serializer       string             `json:"serializer,omitempty"`
	Handler          string             `json:"handler,omitempty"`
	RunBySymfony     bool               `json:"run_by_symfony,omitempty"`
	DefaultType      string             `json:"default_type,omitempty"`
	Outbox           string             `json:"outbox,omitempty"`
	RelayTo          string             `json:"relay_to,omitempty"`
	Inbox            bool               `json:"inbox,omitempty"`
	Sign             bool               `json:"sign,omitempty"`
	CheckDurability  bool               `json:"check_durability"`
	Key              map[string]string  `json:"key,omitempty"`
	Ordered          string             `json:"ordered,omitempty"` // what a failure does to its key
	Fair             bool               `json:"fair,omitempty"`
	Limits           string             `json:"limits,omitempty"`
	History          *historyView       `json:"history,omitempty"`
	Timeout          map[string]float64 `json:"timeout,omitempty"`
	Priority         int                `json:"priority,omitempty"`
	MaxWait          float64            `json:"max_wait,omitempty"`
	Breaker          int                `json:"breaker,omitempty"`
	EveryWorker      bool               `json:"every_worker,omitempty"`
	Weight           float64            `json:"weight"`
	Alarm            *alarmView         `json:"alarm,omitempty"`
	Unresolved       string             `json:"unresolved,omitempty"`
	Problem          string             `json:"problem,omitempty"`
	Sources          config.Sources     `json:"sources"`
}

type historyView struct {
	Retention float64  `json:"retention"`
	Fields    []string `json:"fields"`
}

type alarmView struct {
	MaxAge     float64 `json:"max_age,omitempty"`
	MaxCount   *int64  `json:"max_count,omitempty"`
	MaxRuntime float64 `json:"max_runtime,omitempty"`
}

type queueView struct {
	Connection       string `json:"connection"`
	Table            string `json:"table"`
	Queue            string `json:"queue"`
	RedeliverTimeout int    `json:"redeliver_timeout"`
	UseNotify        bool   `json:"use_notify"`
	AutoSetup        bool   `json:"auto_setup"`
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func describeConfig(c *config.Config) configView {
	v := configView{
		Env: c.Env, Timezone: c.Timezone, IdentityStamps: c.IdentityStamps, Sources: c.Sources,
		Transports: []transportView{}, Connections: map[string]map[string]any{}, Routing: map[string][]string{},
	}
	v.SettingsFrom = "files"
	if c.Answered() {
		v.SettingsFrom = "application"
	}
	if c.SymfonyVersion.Known() {
		v.SymfonyVersion = new(c.SymfonyVersion.String())
	}
	if len(c.Transports) == 0 || c.Configured(c.FailureTransport) != nil {
		v.FailureTransport = &c.FailureTransport
	}
	for _, t := range c.Transports {
		v.Transports = append(v.Transports, describeTransport(c, t))
	}
	for _, name := range c.ConnectionsInUse() {
		v.Connections[name] = describeConnection(c.Connection(name))
	}
	for _, route := range c.Routing {
		v.Routing[route.Class] = route.Transports
	}
	return v
}

func describeTransport(c *config.Config, t *config.Transport) transportView {
	v := transportView{
		Name: t.Name, Kind: t.Kind, DSN: config.MaskDSN(t.DSN), Sources: maps.Clone(t.Sources),
		MaxRetries: t.Retry.MaxRetries, Delay: t.Retry.Delay.Milliseconds(), Multiplier: t.Retry.Multiplier,
		MaxDelay: t.Retry.MaxDelay.Milliseconds(), Jitter: t.Retry.Jitter, Serializer: t.Serializer,
		RunBySymfony: c.LeftToSymfony(t), DefaultType: t.DefaultType, CheckDurability: !t.MayForget,
		Outbox: t.Outbox, RelayTo: t.RelayTo, Inbox: t.Inbox != nil, Sign: t.Signing.Required,
		Priority: t.Priority, MaxWait: t.MaxWait.Seconds(), Breaker: t.Breaker, EveryWorker: t.EveryWorker, Weight: t.Weight,
	}
	q := t.Queue
	if t.Kind == config.Doctrine && t.Err == nil {
		v.queueView = &queueView{q.Connection, string(q.Table), q.Name, int(q.RedeliverTimeout.Seconds()), q.UseNotify, q.AutoSetup}
	}
	v.Key, v.Fair, v.Limits = t.Key, t.Fair, t.Limit.String()
	if t.KeyLimit != (config.Limit{}) {
		v.Limits = strings.TrimPrefix(v.Limits+", per_key: {"+t.KeyLimit.String()+"}", ", ")
	}
	v.Timeout = map[string]float64{}
	if t.History != nil {
		v.History = &historyView{t.History.Retention.Seconds(), append([]string{}, t.History.Fields...)}
	}
	for messageType, timeout := range t.Timeouts {
		v.Timeout[messageType] = timeout.Seconds()
	}
	if t.Holds {
		v.Ordered = "hold"
	} else if t.Ordered {
		v.Ordered = "continue"
	}
	if t.Alarm != (config.Alarm{}) {
		v.Alarm = &alarmView{cmp.Or(t.Alarm.MaxAge, new(time.Duration)).Seconds(), t.Alarm.MaxCount, t.Alarm.MaxRuntime.Seconds()}
	}
	if t.Sources["failure_transport"] != "" {
		v.FailureTransport = t.FailureTransport
	}
	// Only the kind of handler is shown, since its command may hold a secret.
	handler, err := c.HandlerOf(t)
	if handler != nil && t.RelayTo == "" && t.Err == nil && !t.InProcess() {
		v.Handler, v.Sources["handler"] = handler.Kind, handler.Source
	}
	v.Problem = errorText(cmp.Or(t.ConsumeErr, t.GaugeErr, err, c.CheckKeys(t)))
	if v.RunBySymfony {
		v.Problem = errorText(c.CheckLeftToSymfony(t))
	} else if t.Unsupported {
		v.Problem = t.Err.Error()
	} else {
		v.Unresolved = errorText(t.Err)
	}
	return v
}

func describeConnection(conn *config.Connection, err error) map[string]any {
	if conn == nil {
		return map[string]any{"unresolved": err.Error()}
	} else if conn.Unresolved != nil {
		return map[string]any{"unresolved": conn.Unresolved.Error()}
	}
	v := map[string]any{"sources": conn.Sources}
	for key, value := range conn.Settings {
		v[key] = value
	}
	if url := conn.Settings["url"]; url != "" {
		v["url"] = config.MaskDSN(url)
	}
	if v["password"] != nil {
		v["password"] = config.Masked
	}
	if conn.Listen != nil && conn.ListenErr == nil {
		v["listen_url"] = conn.Listen.String()
	}
	err = cmp.Or(err, conn.ListenErr)
	if err != nil {
		v["problem"] = err.Error()
	}
	return v
}

func byTypeText[T any](fields map[string]T) string {
	var parts []string
	for _, messageType := range slices.Sorted(maps.Keys(fields)) {
		parts = append(parts, cmp.Or(fmt.Sprint(fields[messageType]), "none")+" of "+messageType)
	}
	return strings.TrimSuffix(strings.Join(parts, ", "), " of *")
}

// printConfig gives each value a line, and where it came from after a "#". Defaults have no origin.
func printConfig(app *app, v configView) error {
	var out strings.Builder
	line := func(indent, key string, value any, source string) {
		if text := fmt.Sprint(value); text != "" {
			text = fmt.Sprintf("%-20s %s", indent+key+":", text)
			if source != "" {
				text += "  # " + source
			}
			out.WriteString(printable(text) + "\n")
		}
	}
	line("", "environment", v.Env, "")
	line("", "settings from", v.SettingsFrom, "")
	line("", "symfony_version", *cmp.Or(v.SymfonyVersion, new("unknown")), v.Sources["symfony_version"])
	line("", "timezone", v.Timezone, v.Sources["timezone"])
	line("", "failure_transport", *cmp.Or(v.FailureTransport, new("none, so "+config.FallbackFailureQueue)), v.Sources["failure_transport"])
	if len(v.Transports) == 0 {
		line("", "transports", "none, so a name means that queue of "+config.DefaultTable, "")
	}
	for _, name := range slices.Sorted(maps.Keys(v.Connections)) {
		out.WriteString("\nconnection " + printable(name) + "\n")
		sources, _ := v.Connections[name]["sources"].(config.Sources)
		for _, key := range slices.Sorted(maps.Keys(v.Connections[name])) {
			if key != "sources" {
				line("  ", key, v.Connections[name][key], sources[key])
			}
		}
	}
	for _, t := range v.Transports {
		out.WriteString("\ntransport " + printable(t.Name) + "\n")
		values := map[string]any{
			"max_retries": t.MaxRetries, "delay": t.Delay, "multiplier": t.Multiplier, "max_delay": t.MaxDelay, "jitter": t.Jitter,
			"failure_transport": t.FailureTransport, "serializer": t.Serializer,
			"handler": t.Handler, "default_type": t.DefaultType, "outbox": t.Outbox,
			"relay_to": t.RelayTo, "inbox": t.Inbox, "sign": t.Sign, "priority": t.Priority, "max_wait": t.MaxWait, "weight": t.Weight,
			"key": byTypeText(t.Key), "timeout": byTypeText(t.Timeout), "history": false,
			"ordered": "on_failure: " + t.Ordered, "fair": t.Fair, "limits": t.Limits,
			"check_durability": t.CheckDurability, "breaker": fmt.Sprint("after: ", t.Breaker), "every_worker": t.EveryWorker,
		}
		if h := t.History; h != nil {
			values["history"] = fmt.Sprintf("retention: %.0f, fields: [%s]", h.Retention, strings.Join(h.Fields, ", "))
		}
		if t.Alarm != nil {
			values["max_runtime"] = t.Alarm.MaxRuntime
			values["max_age"], values["max_count"] = t.Alarm.MaxAge, *cmp.Or(t.Alarm.MaxCount, new(int64))
		}
		line("  ", "dsn", t.DSN, t.Sources["dsn"])
		if q := t.queueView; q != nil {
			line("  ", "table_name", q.Table, t.Sources["table_name"])
			line("  ", "queue_name", q.Queue, t.Sources["queue_name"])
			values["redeliver_timeout"], values["use_notify"] = q.RedeliverTimeout, q.UseNotify
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if t.Sources[key] != "" {
				line("  ", key, values[key], t.Sources[key])
			}
		}
		if t.RunBySymfony {
			line("  ", "run by", "messenger:consume", "")
		}
		line("  ", "unresolved", t.Unresolved, "")
		line("  ", "problem", t.Problem, "")
	}
	if len(v.Routing) > 0 {
		out.WriteString("\nrouting\n")
	}
	for _, class := range slices.Sorted(maps.Keys(v.Routing)) {
		line("  ", class, strings.Join(v.Routing[class], ", "), "")
	}
	return app.printf("%s", out.String())
}
