package apierror

import (
	"encoding/json"
)

// Redacted returns an error that is classified as err is, and whose text has none of an object's values.
func Redacted(err error, object json.RawMessage) error {
	return redacted{cause: err, message: MessageAbout(err, object)}
}

type redacted struct {
	cause   error
	message string
}

func (r redacted) Error() string { return r.message }

func (r redacted) Unwrap() error { return r.cause }
