{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "switchyard.metadata" (list . "metrics") | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "switchyard.labels" . | nindent 6 }}
  podMetricsEndpoints:
    # `namespace` is the tenant's, and must not be replaced by the pod's.
    - {port: metrics, honorLabels: true}
{{- end }}
