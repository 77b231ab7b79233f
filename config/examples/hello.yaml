# The smallest setup: greetings go to `switchyard listen --addr 127.0.0.1:9000`.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: hello
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: greetings
spec:
  broker: hello
  filter:
    attributes:
      type: greeting
  subscriber:
    uri: http://127.0.0.1:9000
