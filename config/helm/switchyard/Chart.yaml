apiVersion: v2
name: switchyard
description: A multi-tenant CloudEvents broker, compatible with Knative Eventing
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
