apiVersion: v1
kind: ServiceAccount
metadata:
  name: svm-controller
  namespace: svm-system
