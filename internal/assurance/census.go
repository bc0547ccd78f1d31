package assurance

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/etcd"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const readEtcdInstead = "Give --etcd-servers or --snapshot, which show each value's key"

// Census is what is stored under which key, as counted through the API.
type Census struct {
	// Judgement is Fine if the key of every object was told, and otherwise Unknown.
	Judgement
	Resources []ResourceCensus
	Coverage  Coverage
}

// ResourceCensus is one resource's part. Untold counts the objects that are in none of Stored.
type ResourceCensus struct {
	Resource string
	Objects  int
	Stored   []Stored
	Untold   int
}

// Census takes an inventory that expected no key.
func (in Inventory) Census() Census {
	census := Census{Coverage: in.coverage()}
	doubts := slices.Concat(in.everyServerWasSeenThroughout(), in.etcdStayed())
	if in.After.Gap != "" {
		doubts[0].Remedy.Action = in.After.GapRemedy()
	}
	for _, one := range in.Resources {
		resource := ResourceCensus{Resource: one.Resource.String(), Objects: one.Count.Objects, Untold: one.Count.Objects}
		resource.Stored = storedForms(one.Count, etcd.Target{})
		for _, stored := range resource.Stored {
			resource.Untold -= stored.Objects
		}
		census.Resources = append(census.Resources, resource)
		if !in.After.NoMetrics {
			doubts = append(doubts, doubtsAbout(resource, one)...)
		}
	}
	census.Judgement = judge(len(in.Resources) > 0, doubts)
	return census
}

func doubtsAbout(resource ResourceCensus, one Counted) (doubts []verdict.Finding) {
	doubt := func(action, format string, args ...any) {
		finding := unknownf("%s: %s", resource.Resource, fmt.Sprintf(format, args...))[0]
		finding.Remedy.Action = action
		doubts = append(doubts, finding)
	}
	switch {
	case one.Err != nil && apierror.Classify(one.Err) == apierror.Denied:
		doubt("Allow list and get on "+resource.Resource+" in all namespaces", "%s", apierror.Message(one.Err))
	case one.Err != nil:
		doubt(readEtcdInstead, "%s", apierror.Message(one.Err))
	case resource.Untold > 0:
		doubt(readEtcdInstead, "the key of %s could not be told: %s", safetext.Counted(resource.Untold, "object"), one.Count.Doubt)
	}
	for _, stored := range resource.Stored {
		if stored.Key.Provider == "" {
			doubt(readEtcdInstead, "the API server's counters do not say which provider %s under the name %s have",
				safetext.Counted(stored.Objects, "object"), stored.Key.Name)
		}
	}
	return doubts
}
