package cli

import (
	"errors"
	"fmt"
)

// Exit codes are part of the public surface.
const (
	exitOK          = 0   // done, or safe
	exitFailed      = 1   // failed, blocked or unsafe
	exitUsage       = 2   // wrong usage or unreadable input
	exitUnknown     = 3   // could not be determined
	exitInterrupted = 130 // stopped by a signal
)

// exitError chooses the exit code. A command's other errors end in exitUnknown.
type exitError struct {
	code  int
	cause error // nil when the printed result has said it all
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }

// exitWith ends a command that has printed its result.
func exitWith(code int) error {
	if code == exitOK {
		return nil
	}
	return &exitError{code: code}
}

// usageError marks err as wrong usage or unreadable input.
func usageError(err error) error { return &exitError{code: exitUsage, cause: err} }

func usageErrorf(format string, args ...any) error { return usageError(fmt.Errorf(format, args...)) }

func failedErrorf(format string, args ...any) error {
	return &exitError{code: exitFailed, cause: fmt.Errorf(format, args...)}
}

func exitCode(err error, otherwise int) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	return otherwise
}
