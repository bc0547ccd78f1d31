# svm-controller beside kube-controller-manager on a kubeadm control-plane node. It can count
# what etcd holds, so its results are Verified. See docs/reference/deployment.md.
apiVersion: v1
kind: Pod
metadata:
  name: svm-controller
  namespace: kube-system
spec:
  hostNetwork: true
  priorityClassName: system-cluster-critical
  securityContext:
    # Only root can read kubeadm's keys.
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: controller
      image: svm-controller:dev
      args:
        - --kubeconfig=/etc/kubernetes/svm-controller.conf
        - --bind-address=127.0.0.1
        - --secure-port=10270
        - --etcd-servers=https://127.0.0.1:2379
        - --etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt
        - --etcd-certfile=/etc/kubernetes/pki/etcd/healthcheck-client.crt
        - --etcd-keyfile=/etc/kubernetes/pki/etcd/healthcheck-client.key
        # etcd's default. Match its --quota-backend-bytes.
        - --etcd-quota-bytes=2147483648
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: 10270, scheme: HTTPS}
        initialDelaySeconds: 10
        timeoutSeconds: 5
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      # Single files, because the folder also holds the key of etcd's CA.
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/svm-controller.conf, readOnly: true}
        - {name: etcd-ca, mountPath: /etc/kubernetes/pki/etcd/ca.crt, readOnly: true}
        - {name: etcd-cert, mountPath: /etc/kubernetes/pki/etcd/healthcheck-client.crt, readOnly: true}
        - {name: etcd-key, mountPath: /etc/kubernetes/pki/etcd/healthcheck-client.key, readOnly: true}
  volumes:
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/svm-controller.conf, type: File}
    - name: etcd-ca
      hostPath: {path: /etc/kubernetes/pki/etcd/ca.crt, type: File}
    - name: etcd-cert
      hostPath: {path: /etc/kubernetes/pki/etcd/healthcheck-client.crt, type: File}
    - name: etcd-key
      hostPath: {path: /etc/kubernetes/pki/etcd/healthcheck-client.key, type: File}
