# A CRD's own rules cannot see annotations, so the API server checks those by this policy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: immutable-annotations.switchyard.dev
  labels:
    app.kubernetes.io/name: switchyard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [eventing.knative.dev]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [brokers, triggers]
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    # A Broker that has no class yet may be given one.
    - expression: >-
        object.kind != 'Broker' || ['eventing.knative.dev/broker.class'].all(key,
        !(key in variables.before) || variables.now[?key] == variables.before[?key])
      message: >-
        metadata.annotations[eventing.knative.dev/broker.class] is immutable;
        delete the Broker to change it
    - expression: >-
        object.kind != 'Broker' || ['kafka.eventing.knative.dev/external.topic'].all(key,
        variables.now[?key] == variables.before[?key])
      message: >-
        metadata.annotations[kafka.eventing.knative.dev/external.topic] is immutable;
        delete the Broker to change it
    - expression: >-
        object.kind != 'Trigger' || ['switchyard.dev/start'].all(key,
        variables.now[?key].orValue('latest') == variables.before[?key].orValue('latest'))
      message: >-
        metadata.annotations[switchyard.dev/start] is immutable;
        delete the Trigger to change it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: immutable-annotations.switchyard.dev
  labels:
    app.kubernetes.io/name: switchyard
spec:
  policyName: immutable-annotations.switchyard.dev
  validationActions: [Deny]
