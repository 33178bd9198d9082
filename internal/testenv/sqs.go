package testenv

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// StartSQS builds and starts the emulator in sqsd.
func StartSQS() (*Broker, error) {
	b, err := newBroker("sqs")
	if err != nil {
		return nil, err
	}
	program := filepath.Join(b.dir, "sqsd")
	here, err := exec.Command("go", "list", "-f", "{{.Dir}}", "msgctl/internal/testenv").Output()
	if err != nil {
		return nil, err
	}
	source := filepath.Join(strings.TrimSpace(string(here)), "sqsd") // a module of its own
	if err := run(exec.Command("go", "build", "-C", source, "-ldflags=-w", "-o", program)); err != nil {
		return nil, err
	}
	b.dsn = func(port int, name string) string {
		return fmt.Sprintf("sqs://127.0.0.1:%d/%s?sslmode=disable&access_key=made-up&secret_key=%s&wait_time=2", port, name, Password)
	}
	b.command, b.ready = []string{program, strconv.Itoa(b.Port)}, listening(b.Port)
	return b, b.Start()
}
