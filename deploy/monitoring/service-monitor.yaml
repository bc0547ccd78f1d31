apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: svm-controller
  namespace: svm-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: svm-controller
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The controller signs its own certificate unless it is given --tls-cert-file.
      tlsConfig: {insecureSkipVerify: true}
