//go:build !linux

package handler

import "syscall"

const canMeasureMemory = false

func dieWithParent(*syscall.SysProcAttr) {}

func residentBytes(string) int64 { return 0 }
