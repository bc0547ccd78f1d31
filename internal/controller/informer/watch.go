// Package informer gives the controllers typed events.
package informer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Watch calls changed with every object of type T that an informer adds, updates or deletes, until stop is called.
func Watch[T metav1.Object](source cache.SharedInformer, changed func(T)) (stop func(), err error) {
	handle := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			changed(typed)
		}
	}
	registration, err := source.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: handle,
		// After a relist, the old object can be another one of the same name.
		UpdateFunc: func(before, after any) {
			handle(before)
			handle(after)
		},
		DeleteFunc: handle,
	})
	if err != nil {
		return nil, err
	}
	// Removal fails only for a registration that belongs to another informer.
	return func() { _ = source.RemoveEventHandler(registration) }, nil
}
