apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: svm-controller
  namespace: svm-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: svm-controller
