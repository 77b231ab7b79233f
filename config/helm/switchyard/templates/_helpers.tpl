{{- define "switchyard.labels" -}}
app.kubernetes.io/name: switchyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a role. */}}
{{- define "switchyard.roleLabels" -}}
{{ include "switchyard.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and what follows the release's name. */}}
{{- define "switchyard.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "switchyard.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "switchyard.clusterMetadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels:
  {{- include "switchyard.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "switchyard.controllerAccount" -}}
- kind: ServiceAccount
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "switchyard.sealingSecret" -}}
{{ printf "%s-sealing-key" (.Values.installation | toString | trimAll "-" | lower) | quote }}
{{- end }}
