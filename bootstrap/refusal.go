package bootstrap

import (
	"errors"
	"fmt"
)

type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

// Refuse makes the error for bad input or an unfit machine. Returned before anything has changed, it
// makes the program exit with status 2.
func Refuse(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

// IsRefusal reports whether err was made by Refuse.
func IsRefusal(err error) bool { return errors.As(err, new(refusalError)) }
