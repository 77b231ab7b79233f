# The topics that kafka-router.yaml expects to exist, for trying it on an empty Kafka. A KafkaSink
# that gives both numbers creates its topic, and deletes it when it is deleted itself.
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: topic-json}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics.json, numPartitions: 3, replicationFactor: 1}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: topic-influx}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics.influx, numPartitions: 3, replicationFactor: 1}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: topic-web}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics-web, numPartitions: 3, replicationFactor: 1}
---
apiVersion: eventing.knative.dev/v1alpha1
kind: KafkaSink
metadata: {name: topic-db}
spec: {bootstrapServers: ["127.0.0.1:9092"], topic: metrics-db, numPartitions: 3, replicationFactor: 1}
