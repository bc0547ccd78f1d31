package verify

import (
	"github.com/svm-controller/svm-controller/internal/assurance"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

type keys struct {
	CanGo    []key `json:"canGo"`
	MustStay []key `json:"mustStay"`
	// ComparedBy is "secret" or "name".
	ComparedBy string `json:"comparedBy"`
}

type key struct {
	Provider  string `json:"provider,omitempty"`
	Name      string `json:"name,omitempty"`
	KeyIDHash string `json:"keyIDHash,omitempty"`
	Reason    string `json:"reason,omitempty"`

	text   string
	writes bool
}

func newKey(judged keyconfig.Key, reason string) key {
	return key{
		Provider:  judged.Provider,
		Name:      judged.Name,
		KeyIDHash: judged.IDHash,
		Reason:    reason,
		text:      judged.String(),
	}
}

func newKeys(judged *assurance.Keys) *keys {
	if judged == nil {
		return nil
	}
	k := &keys{CanGo: []key{}, MustStay: []key{}, ComparedBy: "name"}
	if judged.BySecrets {
		k.ComparedBy = "secret"
	}
	for _, one := range judged.CanGo {
		k.CanGo = append(k.CanGo, newKey(one, ""))
	}
	for _, one := range judged.MustStay {
		kept := newKey(one.Key, one.Reason)
		kept.writes = one.Writes
		k.MustStay = append(k.MustStay, kept)
	}
	return k
}
