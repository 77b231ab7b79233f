# Keeps the URLs of Knative's Kafka broker working. It replaces Knative's Service of this name.
apiVersion: v1
kind: Service
metadata:
  name: kafka-broker-ingress
  namespace: knative-eventing
  labels:
    app.kubernetes.io/name: switchyard
spec:
  type: ExternalName
  externalName: switchyard-ingress.switchyard.svc.cluster.local
  ports:
    - {name: http, port: 80}
