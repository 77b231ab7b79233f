# Prometheus alert rules. docs/operations.md says what to do for each.
#
# A counter appears with its first count, which increase() does not see. Where one event matters,
# a second clause therefore looks for series that are new.
groups:
  - name: switchyard-installation
    rules:
      - alert: SwitchyardAbsent
        expr: absent(switchyard_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Switchyard process is being scraped.

      - alert: SwitchyardProcessDown
        expr: up == 0 and on (job, instance) last_over_time(switchyard_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: SwitchyardRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) switchyard_build_info
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      - alert: SwitchyardOutOfFiles
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) switchyard_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."

  - name: switchyard-brokers
    rules:
      - alert: SwitchyardCannotStore
        expr: sum by (namespace, broker) (rate(switchyard_events_refused_total{outcome=~"unavailable|busy"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Senders to {{ $labels.namespace }}/{{ $labels.broker }} get 503."

      - alert: SwitchyardNotDispatching
        expr: |
          sum by (namespace, broker) (rate(switchyard_events_produced_total[5m])) > 0
          unless sum by (namespace, broker) (rate(switchyard_events_routed_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.broker }} stores events that no dispatcher reads."

      - alert: SwitchyardOverQuota
        expr: sum by (namespace, broker) (rate(switchyard_events_refused_total{outcome="over_quota"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Senders to {{ $labels.namespace }}/{{ $labels.broker }} get 429."

  - name: switchyard-triggers
    rules:
      - alert: SwitchyardTriggerBehind
        expr: |
          max by (namespace, broker, trigger) (switchyard_trigger_oldest_age_seconds) > 900
          unless max by (namespace, broker, trigger) (switchyard_trigger_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for {{ $labels.namespace }}/{{ $labels.trigger }}."

      # Five of the seven days of the default retention.
      - alert: SwitchyardBacklogExpiring
        expr: max by (namespace, broker, trigger) (switchyard_trigger_oldest_age_seconds) > 5 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The backlog of {{ $labels.namespace }}/{{ $labels.trigger }} is about to expire."

      - alert: SwitchyardTriggerFailing
        expr: |
          sum by (namespace, broker, trigger) (rate(switchyard_delivery_attempts_total{outcome="failure"}[5m]))
          / sum by (namespace, broker, trigger) (rate(switchyard_delivery_attempts_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.namespace }}/{{ $labels.trigger }} fail."

      - alert: SwitchyardDeadLetters
        expr: |
          sum by (namespace, broker, trigger) (
            (switchyard_deliveries_total{outcome="dead_letter_store"}
              unless last_over_time(switchyard_deliveries_total{outcome="dead_letter_store"}[1h] offset 15m))
            or increase(switchyard_deliveries_total{outcome="dead_letter_store"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.trigger }} has new dead letters."

      - alert: SwitchyardEventsMissed
        expr: |
          sum by (namespace, broker, trigger) (
            (switchyard_deliveries_total{outcome="missed"}
              unless last_over_time(switchyard_deliveries_total{outcome="missed"}[1h] offset 15m))
            or increase(switchyard_deliveries_total{outcome="missed"}[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention or a truncation removed events before {{ $labels.namespace }}/{{ $labels.trigger }} got them."

      - alert: SwitchyardLogTruncated
        expr: |
          sum by (namespace, broker) (
            (switchyard_log_truncations_total
              unless last_over_time(switchyard_log_truncations_total[1h] offset 15m))
            or increase(switchyard_log_truncations_total[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka lost accepted events of {{ $labels.namespace }}/{{ $labels.broker }}."

      - alert: SwitchyardFilterErrors
        expr: sum by (namespace, broker, trigger) (rate(switchyard_filter_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The filter of {{ $labels.namespace }}/{{ $labels.trigger }} fails on some events."
