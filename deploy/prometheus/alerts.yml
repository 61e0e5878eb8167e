groups:
  - name: adclick-service
    rules:
      - alert: AdclickDown
        # A pod that is gone has no `up` series at all.
        expr: up{job="adclick"} == 0 or absent(up{job="adclick"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer scrapes.

      - alert: AdclickErrors
        # Probes and scrapes are left out: on a quiet service they would outnumber the failures.
        expr: |
          sum(rate(adclick_requests_total{route=~"/predict.*|/rank|/explain|/feedback|/v2/.*/infer", status=~"[45].."}[5m]))
            / sum(rate(adclick_requests_total{route=~"/predict.*|/rank|/explain|/feedback|/v2/.*/infer"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are refused or fail. Did the model's features change?

      - alert: AdclickSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(adclick_request_duration_seconds_bucket{route="/predict"}[5m]))) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One prediction in a hundred takes over 50 ms.

      - alert: AdclickModelLoadFailed
        expr: adclick_model_load_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The current version cannot load, so a restart would fail. Roll back.

      - alert: AdclickOutOfRange
        expr: |
          sum by (feature) (rate(adclick_out_of_range_total[15m]))
            / scalar(sum(rate(adclick_predictions_total[15m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the values of {{ $labels.feature }} are new to the model.

  - name: adclick-feedback
    rules:
      - alert: AdclickNotRecording
        expr: adclick_recording_up == 0 or rate(adclick_unrecorded_predictions_total[1m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Predictions get no id. The database is down, full or slow.

      - alert: AdclickLearningStalled
        expr: adclick_learning_age_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: /rank has not caught up with the feedback. The database is down, or the worker is overloaded.

      - alert: AdclickDrift
        expr: max by (feature) (adclick_drift_status{status="drifted"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} has drifted from training. Consider retraining."

      - alert: AdclickNoBetterThanTheClickRate
        expr: |
          max(adclick_live_evaluation{metric="normalized_entropy"}) > 1
            and max(adclick_live_evaluation{metric="rows"}) >= 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: On live traffic, the model does worse than answering the click rate.

      - alert: AdclickNoClicks
        expr: |
          max(adclick_live_rows{state="clicked"}) == 0
            and max(adclick_live_rows{state="shown"})
              * max(adclick_live_evaluation{metric="baseline_click_rate"}) > 20
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Ads are shown, but no click arrives. Check the click tracking.

      - alert: AdclickOnlyClicks
        expr: max(adclick_click_only_kinds) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A caller sends clicks, but not which ads it showed. /metrics names its visitors.
