package apierror

import (
	"net/http"
	"strings"
)

// IsTooLarge reports whether etcd, or the API server's client for it, refused an object for its size.
func IsTooLarge(err error) bool {
	status, _ := statusOf(err)
	words := names.ReplaceAllString(status.Message, `""`)
	return status.Code >= http.StatusInternalServerError &&
		(strings.Contains(words, "etcdserver: request is too large") || strings.Contains(words, "trying to send message larger than max"))
}
