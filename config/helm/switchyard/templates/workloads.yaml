{{- range $role := list "controller" "ingress" "dispatcher" }}
{{- $own := get $.Values $role }}
{{- $labels := include "switchyard.roleLabels" (list $ $role) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "switchyard.metadata" (list $ $role) | nindent 2 }}
automountServiceAccountToken: {{ eq $role "controller" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "switchyard.metadata" (list $ $role) | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" $own.replicas) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $.Release.Name }}-{{ $role }}
      # Links to our own Services would be SWITCHYARD_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $labels | nindent 14 }}
        {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $.Values.kafkaSecret }}
      volumes:
        - name: kafka-secret
          secret: {secretName: {{ quote . }}}
      {{- end }}
      containers:
        - name: switchyard
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, --kubernetes, --roles={{ $role }}]
          {{- if $.Values.kafkaSecret }}
          volumeMounts:
            - {name: kafka-secret, mountPath: /etc/switchyard/kafka, readOnly: true}
          {{- end }}
          env:
            - name: SWITCHYARD_KAFKA
              value: {{ required "set `kafka` to Kafka's bootstrap servers" $.Values.kafka | quote }}
            {{- if $.Values.kafkaSecret }}
            - name: SWITCHYARD_KAFKA_SECRET
              value: /etc/switchyard/kafka
            {{- end }}
            - name: SWITCHYARD_INSTALLATION
              value: {{ $.Values.installation | quote }}
            - name: SWITCHYARD_BROKER_CLASS
              value: {{ join "," $.Values.brokerClasses | quote }}
            {{- with $.Values.defaultBrokerClass }}
            - name: SWITCHYARD_DEFAULT_BROKER_CLASS
              value: {{ quote . }}
            {{- end }}
            {{- with $.Values.leaveKinds }}
            - name: SWITCHYARD_LEAVE_KINDS
              value: {{ join "," . | quote }}
            {{- end }}
            - name: SWITCHYARD_SYSTEM_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: SWITCHYARD_CLUSTER_DOMAIN
              value: {{ $.Values.clusterDomain | quote }}
            - name: SWITCHYARD_INGRESS_URL
              value: http://{{ $.Release.Name }}-ingress.$(SWITCHYARD_SYSTEM_NAMESPACE).svc.$(SWITCHYARD_CLUSTER_DOMAIN)
            - name: SWITCHYARD_INGRESS_ADDR
              value: 0.0.0.0:8080
            - name: SWITCHYARD_ADMIN_ADDR
              value: 0.0.0.0:8081
            - name: SWITCHYARD_THREADS
              value: {{ quote $own.threads }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 8081}
            {{- if eq $role "ingress" }}
            - {name: http, containerPort: 8080}
          lifecycle:
            # Senders keep coming until every node has seen the endpoint go.
            preStop:
              sleep: {seconds: 5}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "switchyard.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
{{- end }}
