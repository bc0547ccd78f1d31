package check

import (
	"errors"
	"regexp"
)

// The API server says why a conversion has failed only in the text of an internal error.
var (
	unconvertible = regexp.MustCompile(`request to convert CR from an invalid group/version: [^/\s]+/([a-z0-9-]+)`)
	// A webhook that answers with an error, or with the wrong certificate, is still there.
	noConnection = regexp.MustCompile(`conversion webhook for .* failed: .*(connection refused|no such host|service "[^"]*" not found|` +
		`no endpoints available|no route to host|i/o timeout|Client\.Timeout|deadline exceeded|EOF|connection reset)`)
	untrusted = regexp.MustCompile(`conversion webhook for .* failed: .*(x509: |failed to verify certificate|unable to load root certificates)`)
)

// webhookGoneError says where to start a webhook to which the API server gets no connection.
type webhookGoneError struct{ message, address string }

func (e webhookGoneError) Error() string { return e.message + ". Start it at " + e.address }

func isWebhookGone(err error) bool {
	if err == nil {
		return false
	}
	return errors.As(err, new(webhookGoneError)) || noConnection.MatchString(err.Error())
}

// isWebhookUntrusted reports whether the API server does not accept the conversion webhook's certificate.
func isWebhookUntrusted(err error) bool { return err != nil && untrusted.MatchString(err.Error()) }

const (
	untrustedWebhook = "the API server does not accept the conversion webhook's certificate, so objects cannot be read"
	remedyCABundle   = "Set the CRD's spec.conversion.webhook.clientConfig.caBundle to the CA that signed it, or renew the certificate"
)

// lostVersion returns the version that a failed list blames, or "".
func lostVersion(err error) string {
	match := unconvertible.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	return match[1]
}

func isFailedConversion(err error) bool {
	return err != nil && (lostVersion(err) != "" || isWebhookGone(err) || isWebhookUntrusted(err))
}
