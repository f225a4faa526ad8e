{{- define "commval.alertLabels" -}}
{{- /* An AlertmanagerConfig routes by namespace, which the operator's own alerts would lack. */ -}}
{{ merge (dict "severity" .alert.severity) .rules.alertLabels (pick . "namespace") | toJson }}
{{- end }}

{{- define "commval.runbook" -}}
{{ if .rules.runbookUrl }}runbook_url{{ else }}runbook{{ end }}: {{ printf "%s#%s" (.rules.runbookUrl | default "docs/tasks/alerts.md") (lower .name) | quote }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- /* `helm upgrade --reuse-values` leaves out the values that the installed chart lacked. */}}
{{- $added := dict
  "nodeNeverTested" (dict "severity" "warning" "after" "72h")
  "gateWaiting" (dict "severity" "warning" "afterMinutes" 120 "afterAttempts" 3)
  "gateNotReady" (dict "severity" "warning" "for" "15m")
  "linkErrorsGrowing" (dict "severity" "warning")
}}
{{- $rules := mergeOverwrite $added .Values.prometheusRule }}
{{- $watched := printf "namespace=~%q" (include "commval.namespaces" . | fromJsonArray | join "|") }}
{{- $operator := printf "job=\"%s-metrics\", namespace=%q" (include "commval.name" .) .Release.Namespace }}
{{- $reconciled := printf "commval_operator_last_reconcile_timestamp_seconds{%s}" $operator }}
{{- $result := "namespace, validation, group, backend" }}
{{- $failure := "namespace, group, node, gpu, nic, kind, scope, report" }}
{{- $history := "commval:comparable_bandwidth_bytes_per_second:min" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "commval.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "commval.labels" . | fromYaml) $rules.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: commval
      rules:
        # The second half keeps a page open while the operator is away, so that a restart
        # neither resolves it nor pages again.
        - alert: CommvalRackFailed
          expr: |
            max by ({{ $failure }}) (commval_failure_info{ {{- $watched }}} == 1)
            or (
              max by ({{ $failure }}) (
                ALERTS{alertname="CommvalRackFailed", alertstate="firing", {{ $watched }}}
              )
              unless on () {{ $reconciled }} > 0
            )
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.rackFailed) }}
          annotations:
            summary: >-
              {{ `Rack {{ $labels.group }} failed: {{ $labels.kind }}` }}
              {{ `{{ if $labels.node }}on {{ $labels.node }}{{ if $labels.gpu }} GPU {{ $labels.gpu }}{{ end }}{{ if $labels.nic }} NIC {{ $labels.nic }}{{ end }}{{ else }}across the group{{ end }}` }}
            description: >-
              For the evidence and the next step, run:
              {{ `commval report {{ $labels.report }} -n {{ $labels.namespace }}` }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalRackFailed") }}

        # Only a rack's newest real result counts, whichever validation it is from.
        - alert: CommvalRackInconclusive
          expr: |
            max by (namespace, group, kind, report) (
              commval_group_info{ {{- $watched }}}
              and on ({{ $result }}) commval_group_verdict{verdict="Inconclusive"} == 1
              and on ({{ $result }}) topk by (namespace, group) (
                1,
                commval_last_completion_timestamp_seconds
                and on ({{ $result }}) commval_group_rehearsal == 0
              )
            )
          for: {{ $rules.rackInconclusive.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.rackInconclusive) }}
          annotations:
            summary: {{ `Rack {{ $labels.group }} could not be tested: {{ $labels.kind }}` | quote }}
            description: >-
              No hardware is blamed. For the cause, run:
              {{ `commval report {{ $labels.report }} -n {{ $labels.namespace }}` }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalRackInconclusive") }}

        # A tray can be in several groups; a pass in any counts. A failing one has paged already.
        {{- $age := printf "(time() - commval_node_last_pass_timestamp_seconds{%s}) / 3600" $watched }}
        - alert: CommvalRackNotValidated
          expr: |
            count by (namespace, group) (
              {{ $age }} > {{ $rules.rackNotValidated.afterHours }}
              unless on (node) {{ $age }} <= {{ $rules.rackNotValidated.afterHours }}
              unless on (node) commval_node_passed{ {{- $watched }}} == 0
            )
          for: {{ $rules.rackNotValidated.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.rackNotValidated) }}
          annotations:
            summary: >-
              {{ `Rack {{ $labels.group }} has {{ $value }} tray(s)` }}
              with no pass in {{ $rules.rackNotValidated.afterHours }} h
            description: >-
              To see why, run: {{ `kubectl get commvalidationschedules,cv -n {{ $labels.namespace }}` }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalRackNotValidated") }}

        # With `for`, each restart of the operator would start the wait again.
        {{- $untested := printf "commval_node_state{%s, state=\"never-tested\"}" $operator }}
        - alert: CommvalNodeNeverTested
          expr: |
            count by (namespace, group) (
              {{ $untested }}
              and on (node) last_over_time({{ $untested }}[1h] offset {{ $rules.nodeNeverTested.after }})
            )
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.nodeNeverTested) }}
          annotations:
            summary: >-
              {{ `Rack {{ $labels.group }} has {{ $value }} tray(s)` }}
              still never tested after {{ $rules.nodeNeverTested.after }}
            description: >-
              They take jobs. To see which, run:
              commval status -n {{ include "commval.namespaces" . | fromJsonArray | first }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalNodeNeverTested") }}

        # A node that has failed has paged already.
        - alert: CommvalGateWaiting
          expr: |
            count by (namespace, gate, group) (
              (
                time() - commval_gate_waiting_since_timestamp_seconds{ {{- $watched }}}
                > {{ $rules.gateWaiting.afterMinutes }} * 60
                or commval_gate_attempts{ {{- $watched }}} >= {{ $rules.gateWaiting.afterAttempts }}
              )
              unless on (node) commval_node_passed{ {{- $watched }}} == 0
            )
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.gateWaiting) }}
          annotations:
            summary: {{ `Rack {{ $labels.group }} has {{ $value }} tray(s) stuck at gate {{ $labels.gate }}` | quote }}
            description: >-
              No hardware is blamed. To see what each waits for, run:
              {{ `kubectl describe commvalidationgate {{ $labels.gate }} -n {{ $labels.namespace }}` }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalGateWaiting") }}

        - alert: CommvalGateNotReady
          expr: |
            max by (namespace, gate, reason) (commval_gate_ready{ {{- $watched }}}) == 0
          for: {{ $rules.gateNotReady.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.gateNotReady) }}
          annotations:
            summary: {{ `Gate {{ $labels.gate }} cannot hold or test every node: {{ $labels.reason }}` | quote }}
            description: >-
              Jobs may land on untested nodes. To see why, run:
              {{ `kubectl describe commvalidationgate {{ $labels.gate }} -n {{ $labels.namespace }}` }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalGateNotReady") }}

        # One alert a rack, as a failing switch sets off links on every tray.
        - alert: CommvalLinkErrorsGrowing
          expr: |
            count by (namespace, group) (
              max by (namespace, group, node) (
                commval_link_errors_growing_readings{ {{- $operator }}}
              )
            )
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.linkErrorsGrowing) }}
          annotations:
            summary: {{ `Rack {{ $labels.group }} has {{ $value }} tray(s) whose NVLink errors keep growing` | quote }}
            description: >-
              Such a link may drop under a job. To see which, run:
              {{ `commval status --rack {{ $labels.group }}` }} -n {{ include "commval.namespaces" . | fromJsonArray | first }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalLinkErrorsGrowing") }}

        - alert: CommvalOperatorDown
          expr: |
            absent(time() - {{ $reconciled }} < {{ int $rules.operatorDown.stalledSeconds }})
          for: {{ $rules.operatorDown.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.operatorDown "namespace" .Release.Namespace) }}
          annotations:
            summary: The commval operator in {{ .Release.Namespace }} is down, stuck or not scraped
            description: >-
              Nothing is being validated. To see why, run:
              kubectl logs -n {{ .Release.Namespace }} deployment/{{ include "commval.name" . }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalOperatorDown") }}

        # A refused write is retried every 10 s at least. 404 and 409 are part of normal work.
        - alert: CommvalOperatorRefused
          expr: |
            sum(rate(commval_operator_api_requests_total{
              {{- $operator }}, method!="GET", code=~"[45]..", code!~"404|409"}[5m])) > 0
          for: {{ $rules.operatorRefused.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.operatorRefused "namespace" .Release.Namespace) }}
          annotations:
            summary: The API server keeps refusing writes of the commval operator in {{ .Release.Namespace }}
            description: >-
              Runs may not start, and results may not be stored. To see why, run:
              kubectl logs -n {{ .Release.Namespace }} deployment/{{ include "commval.name" . }}
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalOperatorRefused") }}

    - name: commval-drift
      interval: {{ $rules.bandwidthDrifting.interval }}
      rules:
        # Drops the operator pod's labels, so that history spans restarts. A collective's speed
        # depends on its rank count, so each count has a history of its own. Sizes under 10 MB
        # measure the host, and a run that did not pass may have been set up wrongly.
        - record: {{ $history }}
          expr: |
            (
              min by ({{ $result }}, node) (commval_node_bandwidth_bytes_per_second{ {{- $watched }}})
              or
              min by ({{ $result }}, workload, collective, size_bytes) (
                commval_bus_bandwidth_bytes_per_second{ {{- $watched }}, size_bytes=~"[0-9]{8,}"}
              )
              * on ({{ $result }}) group_left (ranks) max by ({{ $result }}, ranks) (commval_group_info)
            )
            unless on ({{ $result }}) commval_group_rehearsal == 1
            unless on ({{ $result }}) commval_group_verdict{verdict="Passed"} == 0

        # One alert a rack. Its labels stay the same when the worst series changes.
        - alert: CommvalBandwidthDrifting
          expr: |
            max by (namespace, validation, group) (
              1 - {{ $history }}{ {{- $watched }}}
              / quantile_over_time(0.5, {{ $history }}{ {{- $watched }}}[{{ $rules.bandwidthDrifting.history }}])
            ) > {{ $rules.bandwidthDrifting.dropPercent }} / 100
          for: {{ $rules.bandwidthDrifting.for }}
          labels: {{ include "commval.alertLabels" (dict "rules" $rules "alert" $rules.bandwidthDrifting) }}
          annotations:
            summary: >-
              {{ `Rack {{ $labels.group }} is {{ $value | humanizePercentage }} slower` }}
              than its median over {{ $rules.bandwidthDrifting.history }}
            description: >-
              {{ `It has not failed {{ $labels.validation }}.` }}
              The rack dashboard shows which trays and collectives slowed down, and when.
            {{ include "commval.runbook" (dict "rules" $rules "name" "CommvalBandwidthDrifting") }}
{{- end }}
