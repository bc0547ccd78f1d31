apiVersion: v1
kind: Service
metadata: {{- include "svm.metadata" (list . dict) | nindent 2 }}
spec:
  selector: {{- include "svm.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
