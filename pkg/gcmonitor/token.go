package gcmonitor

import (
	"encoding/base64"
	"encoding/json"
)

const tokenVersion, latestRevision = "meta.k8s.io/v1", -1

// continueToken is the API server's own, which its source declares stable.
type continueToken struct {
	APIVersion      string `json:"v"`
	ResourceVersion int64  `json:"rv"`
	StartKey        string `json:"start"`
}

func tokenFrom(startKey string) string {
	encoded, _ := json.Marshal(continueToken{tokenVersion, latestRevision, startKey}) // It has nothing that cannot be encoded.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// atLatestRevision makes a token outlast compactions and restores. One in another format stays as it is.
func atLatestRevision(token string) string {
	var decoded continueToken
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(text, &decoded) != nil || decoded.APIVersion != tokenVersion {
		return token
	}
	return tokenFrom(decoded.StartKey)
}
