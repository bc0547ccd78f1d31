package metaclient

import (
	"encoding/base64"
	"encoding/json"
)

const (
	tokenVersion   = "meta.k8s.io/v1"
	latestRevision = -1
)

// continueToken is the API server's own, which its source declares stable.
type continueToken struct {
	APIVersion      string `json:"v"`
	ResourceVersion int64  `json:"rv"`
	StartKey        string `json:"start"`
}

// FirstPageToken lists from the start, and from etcd where the API server allows it: always before Kubernetes 1.34, and
// since then once it has found that its watch cache differs from etcd. Without a token the cache would answer.
func FirstPageToken() string { return TokenFrom("/") }

// TokenFrom continues a list at a key, at the latest revision. Only kube-apiserver is sure to understand it.
func TokenFrom(startKey string) string {
	token := continueToken{APIVersion: tokenVersion, ResourceVersion: latestRevision, StartKey: startKey}
	encoded, _ := json.Marshal(token) // It has nothing that cannot be encoded.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// AtLatestRevision makes a token outlast compactions and restores. One in another format stays as it is.
func AtLatestRevision(token string) string {
	var decoded continueToken
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(text, &decoded) != nil || decoded.APIVersion != tokenVersion {
		return token
	}
	return TokenFrom(decoded.StartKey)
}
