package testenv

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
)

// StartSQS builds and starts the emulator in sqsd.
func StartSQS() (*Broker, error) {
	b, err := newBroker("sqs")
	if err != nil {
		return nil, err
	}
	program := filepath.Join(b.dir, "sqsd")
	if err := run(exec.Command("go", "build", "-ldflags=-w", "-o", program, "msgctl/internal/testenv/sqsd")); err != nil {
		return nil, err
	}
	b.dsn = func(port int, name string) string {
		return fmt.Sprintf("sqs://127.0.0.1:%d/%s?sslmode=disable&access_key=made-up&secret_key=%s&wait_time=2", port, name, Password)
	}
	b.command, b.ready = []string{program, strconv.Itoa(b.Port)}, listening(b.Port)
	return b, b.Start()
}
