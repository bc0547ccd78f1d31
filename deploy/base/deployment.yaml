apiVersion: apps/v1
kind: Deployment
metadata:
  name: svm-controller
  namespace: svm-system
  labels:
    app.kubernetes.io/name: svm-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: svm-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: svm-controller
    spec:
      serviceAccountName: svm-controller
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: svm-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: svm-controller:dev
          imagePullPolicy: IfNotPresent
          args:
            - --secure-port=10270
            - --leader-elect-resource-namespace=svm-system
          ports:
            - {name: https, containerPort: 10270}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
