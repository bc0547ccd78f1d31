apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources:
  - "secrets"
  providers:
  - aescbc:
      keys:
      - name: key-20261231-qnyfmhug
        secret: QThZd4jPyu6Y2y/SwP8JRjtgI+javG/sgSvW8QjFf/A=
      - name: "k1"
        secret: Adl7/kWxloM0SY0vM7/aqIir/e2zORghh75qdT7GX3c=
