package check

import (
	"errors"
	"fmt"
	"os"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

// LoadedFile returns the servers' EncryptionConfiguration, if this machine has it at the path that they name. The
// path is the cluster's word, so the file counts only if its hash is theirs, and no error quotes it.
func LoadedFile(state apiservers.State) (*keyconfig.Config, error) {
	if len(state.Servers) == 0 || state.EncryptionFile() == "" {
		return nil, errors.New("the API servers name no file at /flagz")
	}
	path := state.EncryptionFile()
	notHere := fmt.Errorf("the API servers have loaded %s, and this machine has no such file with their hash", path)
	// A device, a pipe, or a file of /proc, whose size is 0, may never end.
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, notHere
	}
	text, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	file, err := keyfile.Read(text)
	if err != nil || !assurance.AllHaveLoaded(state, file) {
		return nil, notHere
	}
	return file, nil
}
