# Scrape /metrics with the admin token:
#   scrape_configs:
#     - job_name: onceward
#       authorization: { credentials_file: /path/to/onceward.token }
#       static_configs: [{ targets: ["127.0.0.1:7420"] }]
groups:
  - name: onceward
    rules:
      - alert: OncewardDown
        expr: up{job="onceward"} == 0
        for: 1m
        annotations: { summary: "Onceward does not answer, so webhooks are being refused." }
      - alert: OncewardCannotStore
        expr: onceward_store_writable == 0
        annotations: { summary: "Writes fail. Run: onceward status" }
      - alert: OncewardDiskFillsUp
        expr: predict_linear(onceward_disk_free_bytes[6h], 24 * 3600) < 0
        for: 30m
        annotations: { summary: "At this pace the store's disk is full within a day." }
      - alert: OncewardEventWaits
        expr: onceward_oldest_waiting_seconds > 900
        annotations: { summary: "An event has waited 15 minutes for {{ $labels.destination }}. Run: onceward stuck" }
      - alert: OncewardStreamHeld
        expr: onceward_failing_streams{state="exhausted"} > 0
        annotations: { summary: "A stream waits for a person at {{ $labels.destination }}. Run: onceward stuck" }
      - alert: OncewardProjectionStopped
        expr: onceward_projection_stopped == 1
        for: 1m
        annotations: { summary: "The projection {{ $labels.projection }} cannot go on. Run: onceward stuck" }
      - alert: OncewardOutboxStopped
        expr: onceward_outbox_stopped == 1 or onceward_outbox_retained_wal_bytes > 5e9
        for: 5m
        annotations: { summary: "The outbox {{ $labels.source }} is not read, or is far behind. Run: onceward stuck" }
      - alert: OncewardGap
        expr: onceward_oldest_withheld_seconds > 900
        annotations: { summary: "An event is held for a gap, or set aside. Run: onceward stuck" }
      - alert: OncewardBreakerOpen
        expr: max_over_time(onceward_breaker_state{state="open"}[1m]) == 1
        for: 2m
        annotations: { summary: "The breaker of {{ $labels.name }} is open. Run: onceward breakers" }
      - alert: OncewardDeadLetters
        expr: increase(onceward_dead_letters_total[15m]) > 0
        annotations: { summary: "Run: onceward dead-letters --destination {{ $labels.destination }}" }
      - alert: OncewardRefusesWebhooks
        expr: >
          sum by (source) (rate(onceward_webhooks_total{outcome="refused"}[15m])) > 0
          and sum by (source) (rate(onceward_webhooks_total{outcome="new"}[15m])) == 0
        for: 15m
        annotations: { summary: "Every webhook from {{ $labels.source }} is refused. Run: onceward trace" }
      - alert: OncewardReloadRefused
        expr: onceward_config_current == 0
        for: 10m
        annotations: { summary: "The configuration on disk is bad, and the next start will fail. Run: onceward status" }
