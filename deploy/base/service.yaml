apiVersion: v1
kind: Service
metadata:
  name: svm-controller
  namespace: svm-system
  labels:
    app.kubernetes.io/name: svm-controller
spec:
  selector:
    app.kubernetes.io/name: svm-controller
  ports:
    - {name: https, port: 443, targetPort: https}
