# promtool test rules config/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: processes
    interval: 1m
    input_series:
      - series: 'switchyard_build_info{job="j", instance="a"}'
        values: 1x40
      - series: 'switchyard_build_info{job="j", instance="b"}'
        values: 1x5 stale
      - series: 'up{job="j", instance="a"}'
        values: 1x40
      - series: 'up{job="j", instance="b"}'
        values: 1x5 0x34
      - series: 'up{job="j", instance="not-ours"}'
        values: 0x40
      - series: 'process_start_time_seconds{job="j", instance="a"}'
        values: 1x10 2 3 4x20
      - series: 'process_open_fds{job="j", instance="a"}'
        values: 10x10 90x29
      - series: 'process_max_fds{job="j", instance="a"}'
        values: 100x40
    alert_rule_test:
      - {alertname: SwitchyardAbsent, eval_time: 30m, exp_alerts: []}
      - alertname: SwitchyardAbsent
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Switchyard process is being scraped."}
      - alertname: SwitchyardProcessDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: b}
            exp_annotations: {summary: "b does not answer scrapes."}
      - {alertname: SwitchyardRestarting, eval_time: 12m, exp_alerts: []}
      - alertname: SwitchyardRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations: {summary: "a keeps restarting."}
      - {alertname: SwitchyardOutOfFiles, eval_time: 10m, exp_alerts: []}
      - alertname: SwitchyardOutOfFiles
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations: {summary: "a uses 90% of its file descriptors."}

  - name: refusals
    interval: 1m
    input_series:
      - series: 'switchyard_events_refused_total{namespace="shop", broker="orders", outcome="unavailable"}'
        values: 0x10 1+60x30
      - series: 'switchyard_events_refused_total{namespace="shop", broker="orders", outcome="over_quota"}'
        values: 0x10 1+60x30
      - series: 'switchyard_events_refused_total{namespace="shop", broker="orders", outcome="invalid"}'
        values: 1+60x40
    alert_rule_test:
      - {alertname: SwitchyardCannotStore, eval_time: 10m, exp_alerts: []}
      - alertname: SwitchyardCannotStore
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, broker: orders}
            exp_annotations: {summary: "Senders to shop/orders get 503."}
      - {alertname: SwitchyardOverQuota, eval_time: 20m, exp_alerts: []}
      - alertname: SwitchyardOverQuota
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders}
            exp_annotations: {summary: "Senders to shop/orders get 429."}

  - name: dispatchers stop
    interval: 1m
    input_series:
      - series: 'switchyard_events_produced_total{namespace="shop", broker="orders"}'
        values: 0+60x40
      - series: 'switchyard_events_routed_total{namespace="shop", broker="orders", outcome="unmatched"}'
        values: 0+60x15 900x25
    alert_rule_test:
      - {alertname: SwitchyardNotDispatching, eval_time: 15m, exp_alerts: []}
      - alertname: SwitchyardNotDispatching
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, broker: orders}
            exp_annotations: {summary: "shop/orders stores events that no dispatcher reads."}

  - name: a paused Trigger alerts only when its events are at risk
    interval: 1m
    input_series:
      - series: 'switchyard_trigger_oldest_age_seconds{namespace="shop", broker="orders", trigger="slow"}'
        values: 0+60x40
      - series: 'switchyard_trigger_oldest_age_seconds{namespace="shop", broker="orders", trigger="held"}'
        values: 431400+60x40
      - series: 'switchyard_trigger_paused{namespace="shop", broker="orders", trigger="held"}'
        values: 1x40
    alert_rule_test:
      - {alertname: SwitchyardTriggerBehind, eval_time: 15m, exp_alerts: []}
      - alertname: SwitchyardTriggerBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders, trigger: slow}
            exp_annotations: {summary: "An event has waited 30m 0s for shop/slow."}
      - {alertname: SwitchyardBacklogExpiring, eval_time: 10m, exp_alerts: []}
      - alertname: SwitchyardBacklogExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, broker: orders, trigger: held}
            exp_annotations: {summary: "The backlog of shop/held is about to expire."}

  - name: failures
    interval: 1m
    input_series:
      - series: 'switchyard_delivery_attempts_total{namespace="shop", broker="orders", trigger="down", outcome="failure"}'
        values: 0+60x30
      - series: 'switchyard_delivery_attempts_total{namespace="shop", broker="orders", trigger="fine", outcome="failure"}'
        values: 0+6x30
      - series: 'switchyard_delivery_attempts_total{namespace="shop", broker="orders", trigger="fine", outcome="success"}'
        values: 0+60x30
      - series: 'switchyard_filter_errors_total{namespace="shop", broker="orders", trigger="typo"}'
        values: 0+6x30
      - series: 'switchyard_filter_errors_total{namespace="shop", broker="orders", trigger="fine"}'
        values: 3x30
    alert_rule_test:
      - alertname: SwitchyardTriggerFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders, trigger: down}
            exp_annotations: {summary: "100% of the attempts of shop/down fail."}
      - alertname: SwitchyardFilterErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders, trigger: typo}
            exp_annotations: {summary: "The filter of shop/typo fails on some events."}

  - name: "one event is enough, be it the first or a later one"
    interval: 1m
    input_series:
      - series: 'switchyard_deliveries_total{namespace="shop", broker="orders", trigger="t", outcome="dead_letter_store"}'
        values: _x10 1x30 2x10
      - series: 'switchyard_deliveries_total{namespace="shop", broker="orders", trigger="t", outcome="missed"}'
        values: _x10 1x41
      - series: 'switchyard_log_truncations_total{namespace="shop", broker="orders"}'
        values: _x10 1x41
      - series: 'switchyard_deliveries_total{namespace="shop", broker="orders", trigger="fine", outcome="delivered"}'
        values: 0+60x50
    alert_rule_test:
      - alertname: SwitchyardDeadLetters
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders, trigger: t}
            exp_annotations: {summary: "shop/t has new dead letters."}
      - {alertname: SwitchyardDeadLetters, eval_time: 35m, exp_alerts: []}
      - alertname: SwitchyardDeadLetters
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, broker: orders, trigger: t}
            exp_annotations: {summary: "shop/t has new dead letters."}
      - alertname: SwitchyardEventsMissed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, broker: orders, trigger: t}
            exp_annotations: {summary: "Retention or a truncation removed events before shop/t got them."}
      - {alertname: SwitchyardEventsMissed, eval_time: 45m, exp_alerts: []}
      - alertname: SwitchyardLogTruncated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, broker: orders}
            exp_annotations: {summary: "Kafka lost accepted events of shop/orders."}
      - {alertname: SwitchyardLogTruncated, eval_time: 45m, exp_alerts: []}
