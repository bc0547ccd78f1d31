package evidence

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
)

// compactingServer lists numbered objects, and honours only the continue tokens of its present revision.
type compactingServer struct {
	metadata.ResourceInterface
	objects  int
	revision int64
}

func (s *compactingServer) Resource(schema.GroupVersionResource) metadata.Getter { return s }
func (s *compactingServer) Namespace(string) metadata.ResourceInterface          { return s }

func (s *compactingServer) List(_ context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	var token struct {
		RV    int64
		Start string
	}
	text, _ := base64.RawURLEncoding.DecodeString(options.Continue)
	if err := json.Unmarshal(text, &token); err != nil {
		return nil, err
	}
	if token.RV != -1 && token.RV != s.revision {
		return nil, apierrors.NewResourceExpired("compacted")
	}
	from, _ := strconv.Atoi(token.Start)
	to := min(from+int(options.Limit), s.objects)
	list := &metav1.PartialObjectMetadataList{}
	for i := from; i < to; i++ {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
	}
	if to < s.objects {
		list.Continue = base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"v":"meta.k8s.io/v1","rv":%d,"start":"%d"}`, s.revision, to))
	}
	return list, nil
}

func TestWindowsHaveEachObjectOnceThroughCompactions(t *testing.T) {
	server := &compactingServer{objects: 2*windowSize + 7, revision: 1}
	var sizes []int
	next := 0
	err := eachWindow(t.Context(), server, assurance.Subject{}, func(names []cache.ObjectName) error {
		server.revision++
		sizes = append(sizes, len(names))
		for _, name := range names {
			if name.Name != strconv.Itoa(next) {
				return fmt.Errorf("object %s came in place of %d", name.Name, next)
			}
			next++
		}
		return nil
	})
	if err != nil || !slices.Equal(sizes, []int{windowSize, windowSize, 7}) {
		t.Errorf("the windows have %v objects: %v", sizes, err)
	}
}
