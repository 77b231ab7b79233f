# Switchyard with its own CRDs, for a cluster without Knative Eventing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/brokers.yaml
  - crds/triggers.yaml
  - crds/kafkasinks.yaml
  - crds/kafkasources.yaml
  - crds/pingsources.yaml
  - crds/eventpolicies.yaml
  - crds/policies.yaml
  - base
