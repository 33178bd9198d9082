package supervise

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// child is one msgctl consume of a pool.
type child struct {
	Report    // the latest
	cmd       *exec.Cmd
	orders    *os.File
	told      *order
	startedAt time.Time
}

// news is a child's report, or its end.
type news struct {
	from   *child
	report Report
	ended  bool
}

// startChild sends all that becomes of the process to a channel.
func startChild(cmd *exec.Cmd, to chan<- news) (*child, error) {
	reports, theirReports, errReports := os.Pipe()
	theirOrders, orders, errOrders := os.Pipe()
	defer func() { _, _ = theirReports.Close(), theirOrders.Close() }()
	cmd.ExtraFiles = []*os.File{theirReports, theirOrders}
	cmd.Env = append(cmd.Environ(), linkVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // or a Ctrl-C would reach it twice
	err := errors.Join(errReports, errOrders)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_, _ = reports.Close(), orders.Close()
		return nil, err
	}
	c := &child{Report: Report{Unready: starting}, cmd: cmd, orders: orders, startedAt: time.Now()}
	go func() {
		for lines := json.NewDecoder(reports); ; {
			var report Report
			if lines.Decode(&report) != nil {
				break
			}
			to <- news{from: c, report: report}
		}
		_ = cmd.Wait() // the outcome is read from ProcessState
		_, _ = reports.Close(), orders.Close()
		to <- news{from: c, ended: true}
	}()
	return c, nil
}

func (c *child) hear(report Report) {
	report.Metrics = cmp.Or(report.Metrics, c.Metrics)
	c.Report = report
}

// tell does not wait for a child that is frozen.
func (c *child) tell(next order) {
	if c.told != nil && *c.told == next {
		return
	}
	_ = c.orders.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	if json.NewEncoder(c.orders).Encode(next) == nil {
		c.told = &next
	}
}

// failure says why a child has ended, or returns "" if it ended well.
func (c *child) failure() string {
	if c.cmd.ProcessState.Success() {
		return ""
	}
	return cmp.Or(c.Error, "it ended with "+c.cmd.ProcessState.String())
}
