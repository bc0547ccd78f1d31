apiVersion: v1
kind: Namespace
metadata:
  name: svm-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
