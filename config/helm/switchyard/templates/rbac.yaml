# Only the controller uses the Kubernetes API.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "switchyard.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [eventing.knative.dev]
    resources: [brokers, triggers, kafkasinks, eventpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources, pingsources]
    verbs: [get, list, watch, patch]
  - apiGroups: [eventing.knative.dev]
    resources: [brokers/status, triggers/status, kafkasinks/status, eventpolicies/status]
    verbs: [patch]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources/status, pingsources/status]
    verbs: [patch]
  # For the owner reference of a Broker's Service.
  - apiGroups: [eventing.knative.dev]
    resources: [brokers/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps, namespaces{{ if .Values.rbac.readSecrets }}, secrets{{ end }}]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check callers of the admin port.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - brokers.eventing.knative.dev
      - triggers.eventing.knative.dev
      - kafkasinks.eventing.knative.dev
      - eventpolicies.eventing.knative.dev
      - kafkasources.sources.knative.dev
      - pingsources.sources.knative.dev
    verbs: [get]
---
# Gathers the roles with which other projects let their destinations and sources be read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "switchyard.clusterMetadata" (list . "resolver") | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {duck.knative.dev/addressable: "true"}
    - matchLabels: {duck.knative.dev/source: "true"}
{{- range list "controller" "resolver" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "switchyard.clusterMetadata" (list $ .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $.Release.Name }}-{{ . }}
subjects:
  {{- include "switchyard.controllerAccount" $ | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "switchyard.metadata" (list . "election") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "switchyard.metadata" (list . "election") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}-election
subjects:
  {{- include "switchyard.controllerAccount" . | nindent 2 }}
{{- if .Values.rbac.userRoles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "switchyard.clusterMetadata" (list . "view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [eventing.knative.dev]
    resources: [brokers, triggers, kafkasinks, eventpolicies]
    verbs: [get, list, watch]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources, pingsources]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "switchyard.clusterMetadata" (list . "edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [eventing.knative.dev]
    resources: [brokers, triggers, kafkasinks, eventpolicies]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources, pingsources]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources/scale]
    verbs: [get, update, patch]
  # The admin port asks for these. Dead letters hold payloads, so `view` does not get them.
  - apiGroups: [eventing.knative.dev]
    resources: [brokers/events]
    verbs: [get]
  - apiGroups: [eventing.knative.dev]
    resources: [brokers/deadletters, triggers/deadletters]
    verbs: [get, update]
  - apiGroups: [sources.knative.dev]
    resources: [kafkasources/deadletters]
    verbs: [get, update]
{{- end }}
