apiVersion: v2
name: svm-controller
description: Rewrites stored objects in the current API version, under the current encryption key
type: application
kubeVersion: ">=1.30.0-0"
# `make dist` sets both versions in the packaged chart.
version: 0.0.0-dev
appVersion: dev
keywords: [storage-version, migration, encryption, crd]
annotations:
  artifacthub.io/license: Apache-2.0
