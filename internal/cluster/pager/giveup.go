package pager

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GiveUp is a Recover that ends the list at its first error. It is for a caller that retries by itself.
func GiveUp(_ *metav1.ListOptions, err error) error { return err }
