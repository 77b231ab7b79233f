{{- range $role := list "controller" "ingress" "dispatcher" }}
{{- $own := get $.Values $role }}
{{- $labels := include "switchyard.roleLabels" (list $ $role) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "switchyard.metadata" (list $ $role) | nindent 2 }}
automountServiceAccountToken: {{ ne $role "dispatcher" }}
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
        prometheus.io/port: "9090"
        # The volume `tmp` holds nothing that is worth keeping a node for.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp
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
      volumes:
        # The CPU profiler keeps samples in a temporary file.
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        {{- if ne $role "controller" }}
        # The pod waits until a controller has made it.
        - name: sealing
          secret: {secretName: {{ include "switchyard.sealingSecret" $ }}}
        {{- end }}
        {{- with $.Values.kafkaSecret }}
        - name: kafka-secret
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $.Values.tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
      containers:
        - name: switchyard
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, --kubernetes, --roles={{ $role }}]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if ne $role "controller" }}
            - {name: sealing, mountPath: /etc/switchyard/sealing, readOnly: true}
            {{- end }}
            {{- if $.Values.kafkaSecret }}
            - {name: kafka-secret, mountPath: /etc/switchyard/kafka, readOnly: true}
            {{- end }}
            {{- if $.Values.tls.secret }}
            - {name: tls, mountPath: /etc/switchyard/tls, readOnly: true}
            {{- end }}
          env:
            - name: SWITCHYARD_KAFKA
              value: {{ required "set `kafka` to Kafka's bootstrap servers" $.Values.kafka | quote }}
            {{- if ne $role "controller" }}
            - name: SWITCHYARD_SEALING_KEY
              value: /etc/switchyard/sealing/keys
            {{- end }}
            {{- if $.Values.kafkaSecret }}
            - name: SWITCHYARD_KAFKA_SECRET
              value: /etc/switchyard/kafka
            {{- end }}
            {{- if $.Values.tls.secret }}
            - name: SWITCHYARD_TLS_CERT
              value: /etc/switchyard/tls/tls.crt
            - name: SWITCHYARD_TLS_KEY
              value: /etc/switchyard/tls/tls.key
            {{- if $.Values.tls.privateAuthority }}
            - name: SWITCHYARD_TLS_CA
              value: /etc/switchyard/tls/ca.crt
            {{- end }}
            - name: SWITCHYARD_TRANSPORT_ENCRYPTION
              value: {{ quote $.Values.tls.mode }}
            {{- end }}
            - name: SWITCHYARD_INSTALLATION
              value: {{ $.Values.installation | quote }}
            - name: SWITCHYARD_BROKER_CLASS
              value: {{ join "," $.Values.brokerClasses | quote }}
            {{- with $.Values.defaultBrokerClass }}
            - name: SWITCHYARD_DEFAULT_BROKER_CLASS
              value: {{ quote . }}
            {{- end }}
            {{- with $.Values.subscribers.allow }}
            - name: SWITCHYARD_ALLOW_SUBSCRIBERS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $.Values.subscribers.deny }}
            - name: SWITCHYARD_DENY_SUBSCRIBERS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $.Values.takeKinds }}
            - name: SWITCHYARD_TAKE_KINDS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $.Values.leaveKinds }}
            - name: SWITCHYARD_LEAVE_KINDS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- if and (eq $role "controller") $.Values.defaultAuthorizationMode }}
            - name: SWITCHYARD_DEFAULT_AUTHORIZATION_MODE
              value: {{ $.Values.defaultAuthorizationMode | quote }}
            {{- end }}
            {{- if $.Values.authentication.enabled }}
            - name: SWITCHYARD_AUTHENTICATION_OIDC
              value: "true"
            {{- if and $.Values.authentication.issuers (eq $role "ingress") }}
            - name: SWITCHYARD_OIDC_ISSUER
              value: {{ join "," $.Values.authentication.issuers | quote }}
            - name: SWITCHYARD_OIDC_PREFIX
              value: {{ $.Values.authentication.issuerPrefix | quote }}
            {{- end }}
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
            - name: SWITCHYARD_METRICS_ADDR
              value: 0.0.0.0:9090
            - name: SWITCHYARD_LOG_FORMAT
              value: {{ quote $.Values.logFormat }}
            - name: SWITCHYARD_THREADS
              value: {{ quote $own.threads }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 8081}
            - {name: metrics, containerPort: 9090}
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
