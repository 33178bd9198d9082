package config

import (
	"os"
	"strings"
	"testing"

	"msgctl/internal/testenv/golden"
)

func (known keys) paths(prefix string) (all []string) {
	for _, name := range known.usable() {
		k := known[name]
		all = append(append(append(all, prefix+name), k.keys.paths(prefix+name+".")...), k.each.paths(prefix+name+".*.")...)
	}
	return all
}

func TestKeysStay(t *testing.T) { golden.Pin(t, "testdata/keys.golden", topKeys.paths("")) }

func FuzzDSN(f *testing.F) {
	for _, dsn := range []string{
		"doctrine://default?queue_name=a&table_name=s.%22T%22&redeliver_timeout=5", "amqps://me:p%40ss@h:1/v%2f1/x?exchange[type]=topic&queues[q][binding_keys][]=k",
		"redis:///run/redis.sock?auth[]=me&auth[]=pw", "rediss://pw@[::1]:7/s/g?ssl[verify_peer]=0", "beanstalkd://h?tube_name=t&ttr=5",
		"https://sqs.us-east-2.amazonaws.com/123/q.fifo?queue_tags[a]=b", "postgresql://app:!Change%%Me!@h:5432/db?serverVersion=16&sslmode=require",
	} {
		f.Add(dsn)
	}
	dir := f.TempDir()
	if err := os.WriteFile(dir+"/"+FileName, []byte("{database_url: '%env(DSN)%', transports: {a: '%env(DSN)%'}}"), 0o600); err != nil {
		f.Fatal(err)
	}
	// said is all that the settings would show of a DSN.
	said := func(dsn string) string {
		c, err := Load(Options{ProjectDir: dir, LookupEnv: func(name string) (string, bool) { return dsn, name == "DSN" }})
		if err != nil {
			return err.Error()
		}
		text := MaskDSN(dsn)
		if _, err := c.Transport("a"); err != nil {
			text += err.Error()
		}
		if conn, err := c.Connection(c.DefaultConnection); err != nil {
			text += err.Error()
		} else {
			text += conn.Database.String()
		}
		return text
	}
	f.Fuzz(func(t *testing.T, dsn string) {
		said(dsn) // must end, and not panic
		if q, err := ParseQueue(dsn, nil); err == nil {
			again, err := ParseQueue(q.DSN(), nil)
			if err != nil || again.Connection != q.Connection || again.Table != q.Table || again.Name != q.Name {
				t.Fatalf("%+v was noted as %q, which gives %+v, %v", q, q.DSN(), again, err)
			}
		}
		const secret = "Zx9Secret"
		if !strings.Contains(strings.ToLower(dsn), strings.ToLower(secret)) {
			for _, scheme := range []string{"amqp", "redis", "sqs", "postgresql"} {
				if text := said(scheme + "://me:" + secret + "@" + dsn); strings.Contains(text, secret) {
					t.Fatalf("the password shows in %q", text)
				}
			}
		}
	})
}
