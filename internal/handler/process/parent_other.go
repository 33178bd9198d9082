//go:build !linux

package process

import (
	"context"
	"errors"
	"os/exec"
)

// Parent exists only on Linux.
type Parent struct{ *Peer }

// StartParent always returns an Obstacle.
func (l *Launcher) StartParent(context.Context, *exec.Cmd) (*Parent, error) {
	return nil, Obstacle("Linux")
}

// Fork is never reached.
func (p *Parent) Fork(map[string]string, int) (*Peer, error) { return nil, errors.ErrUnsupported }

// Close is never reached.
func (p *Parent) Close() {}
