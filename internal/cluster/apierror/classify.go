// Package apierror says what an API server's error means, and how it may be shown.
package apierror

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Class chooses how an error is retried. No class means that an object is
// done: only reading the object again can show that.
type Class int

const (
	// Unreachable is a server that cannot be reached or is not ready. It is waited for without limit.
	Unreachable Class = iota
	// Throttled is a 429.
	Throttled
	// DependencyDown is a webhook or a KMS plugin that does not answer, perhaps for good.
	DependencyDown
	// Denied is a refusal by authorization, which a server also gives briefly after a restart.
	Denied
	// Unexplained may be about the object or about the server.
	Unexplained
	// Refused is about the object, and will be the same next time.
	Refused
	// Unreadable is an object that the server cannot decrypt or decode.
	Unreadable
	// EtcdFull means that etcd's quota is used up.
	EtcdFull
	// Local is not from the API server or the way to it, so waiting is unlikely to mend it.
	Local
	// Classes is the number of classes.
	Classes = iota
)

// DeniedPatience outlasts the time that a restarted server needs to load its roles.
const DeniedPatience = 10 * time.Second

var (
	notAuthorized = regexp.MustCompile(`cannot \w+ (resource|path) "`)
	// userText matches the quoted names and etcd keys in a message. Users choose those, so they never decide its class.
	userText = regexp.MustCompile(`"(?:\\.|[^"\\])*"|Key: .*?, ResourceVersion`)
)

// serverWords is a Status message without the text that users choose. For many errors, the API server gives
// neither a code nor a reason that tells them apart.
type serverWords string

func wordsOf(status metav1.Status) serverWords {
	return serverWords(userText.ReplaceAllString(status.Message, `""`))
}

// say reports whether the message has any of the phrases.
func (w serverWords) say(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(string(w), phrase) })
}

// sayUnwritable is true of the 500s that are about the object: its size, its managedFields or its schema.
func (w serverWords) sayUnwritable() bool {
	return w.say(
		"request is too large",
		"larger than max",
		"failed to create typed",
		"to an invalid group/version",
		"failed to decode managed fields",
		"field not declared in schema",
	)
}

func (w serverWords) sayUndecryptable() bool {
	return w.say(
		"unable to transform",
		"no matching prefix found",
		"no matching key was found",
		"tried to read encrypted data",
		"the stored data ",
		"invalid padding",
		"invalid PKCS7 data",
		"message authentication failed",
		"not large enough for encryption",
	)
}

// sayUndecodable is true of a value that is no object, as when a wrong aescbc secret has turned it into garbage.
func (w serverWords) sayUndecodable() bool {
	return w.say(
		"object not decodable",
		"illegal base64 data",
		"does not appear to be a protobuf message",
		"couldn't get version/kind",
	)
}

// Classify returns the class of a failed request.
func Classify(err error) Class {
	status, ok := statusOf(err)
	if !ok {
		return classifyLocal(err)
	}
	words := wordsOf(status)
	switch code := status.Code; {
	case words.say("denied the request", "denied request"): // Admission chooses its own code and words.
		return Refused
	case code == http.StatusTooManyRequests:
		return Throttled
	case code == http.StatusUnauthorized, code == http.StatusBadGateway, code == http.StatusServiceUnavailable:
		return Unreachable
	case code == http.StatusForbidden && words.say("not yet ready to handle request"):
		return Unreachable
	case code == http.StatusForbidden && notAuthorized.MatchString(string(words)):
		return Denied
	case code == http.StatusConflict, code == http.StatusGone, code == http.StatusRequestTimeout:
		return Unexplained
	case code >= http.StatusBadRequest && code < http.StatusInternalServerError:
		return Refused
	case words.say("database space exceeded"):
		return EtcdFull
	case words.sayUnwritable():
		return Refused
	case words.say("etcdserver: "), status.Reason == metav1.StatusReasonServerTimeout:
		return Unreachable
	case code == http.StatusGatewayTimeout, words.say("calling webhook", "conversion webhook", "rpc error"):
		return DependencyDown
	case status.Reason == metav1.StatusReasonStoreReadError, words.sayUndecryptable(), words.sayUndecodable(), IsLostVersion(err):
		return Unreadable
	default:
		return Unexplained
	}
}

// IsOutage reports whether an error passes by itself, and says nothing about what was asked for.
func IsOutage(err error) bool {
	class := Classify(err)
	return class == Unreachable || class == Throttled
}

// Outage marks an error that is not the API server's, and yet passes by itself.
type Outage struct{ Err error }

func (o Outage) Error() string { return o.Err.Error() }

func (o Outage) Unwrap() error { return o.Err }

func classifyLocal(err error) Class {
	// A net.Error will not do: a file's errors are that too.
	network := errors.As(err, new(*url.Error)) || errors.As(err, new(*net.OpError))
	cutShort := errors.Is(err, io.ErrUnexpectedEOF) || brokeOff(err)
	contextEnded := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	if errors.As(err, new(Outage)) || network || cutShort || contextEnded {
		return Unreachable
	}
	return Local
}

// brokeOff reports whether client-go lost a reply after its headers. Over HTTP/2 the causes have no exported type.
func brokeOff(err error) bool {
	return err != nil && strings.Contains(err.Error(), "error when reading response body")
}

// IsLostVersion reports whether an object is stored in a version that its CRD or the API server no longer has.
func IsLostVersion(err error) bool {
	status, _ := statusOf(err)
	return status.Code >= http.StatusInternalServerError &&
		wordsOf(status).say("from an invalid group/version", `no kind "" is registered for version`)
}

// IsTooLarge reports whether etcd, or the API server's client for it, refused an object for its size.
func IsTooLarge(err error) bool {
	status, _ := statusOf(err)
	return status.Code >= http.StatusInternalServerError &&
		wordsOf(status).say("etcdserver: request is too large", "trying to send message larger than max")
}

// IsEncryptedWithoutRule reports whether a server met an encrypted value of a resource that it does not encrypt.
func IsEncryptedWithoutRule(err error) bool {
	status, _ := statusOf(err)
	return Classify(err) == Unreadable && wordsOf(status).say("tried to read encrypted data")
}

// IsGone reports whether a read was answered with "this object does not
// exist". An unserved version and a missing namespace are 404s too.
func IsGone(err error, resource, name string) bool {
	status, ok := statusOf(err)
	if !ok || status.Code != http.StatusNotFound || status.Details == nil {
		return false
	}
	return status.Details.Name == name && status.Details.Kind == resource
}

// RetryAfter returns the delay that the server asked for, or 0.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(seconds)*time.Second, time.Minute)
}

// Reason returns the server's one word for an error.
func Reason(err error) string {
	status, _ := statusOf(err)
	switch {
	case status.Reason != "":
		return string(status.Reason)
	case status.Code >= http.StatusInternalServerError:
		return string(metav1.StatusReasonInternalError)
	default:
		return "Refused"
	}
}

func statusOf(err error) (metav1.Status, bool) {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return metav1.Status{}, false
	}
	return status.Status(), true
}
