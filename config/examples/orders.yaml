# A shop's orders. `switchyard demo` serves this file and plays each of the Services.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: orders
  namespace: shop
spec:
  delivery:
    retry: 2
    backoffPolicy: exponential
    backoffDelay: PT0.2S
    deadLetterSink:
      ref: {apiVersion: v1, kind: Service, name: dead-letters}
---
# Billing answers each order with an invoice event, which goes back into the Broker.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: billing
  namespace: shop
spec:
  broker: orders
  filter:
    attributes:
      type: order.created
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: billing}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: mailer
  namespace: shop
spec:
  broker: orders
  filter:
    attributes:
      type: invoice.issued
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: mailer}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: shipping
  namespace: shop
spec:
  broker: orders
  filter:
    attributes:
      type: order.paid
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: shipping}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: refunds
  namespace: shop
spec:
  broker: orders
  filter:
    attributes:
      type: order.cancelled
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: refunds}
