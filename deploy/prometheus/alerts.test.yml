# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: Every rule fires on its trouble, which starts after 90 minutes, and none before
    interval: 1m
    input_series:
      - {series: 'up{job="adclick"}', values: 1x90 0x90}
      - {series: adclick_model_load_failed, values: 0x90 1x90}
      - {series: adclick_recording_up, values: 1x90 0x90}
      - {series: adclick_predictions_total, values: 0+100x181}
      - {series: 'adclick_out_of_range_total{feature="salary"}', values: 0+1x90 90+50x90}
      - {series: 'adclick_requests_total{route="/predict",status="200"}', values: 0+100x181}
      - {series: 'adclick_requests_total{route="/predict",status="422"}', values: 0+1x90 90+50x90}
      - series: adclick_request_duration_seconds_bucket{route="/predict",le="0.01"}
        values: 0+100x90 9000x90
      - series: adclick_request_duration_seconds_bucket{route="/predict",le="1.0"}
        values: 0+100x181
      - series: adclick_request_duration_seconds_bucket{route="/predict",le="+Inf"}
        values: 0+100x181
      - {series: 'adclick_drift_status{feature="salary",status="drifted"}', values: 0x90 1x90}
      - {series: 'adclick_live_evaluation{metric="normalized_entropy"}', values: 0.6x90 1.4x90}
      - {series: 'adclick_live_evaluation{metric="rows"}', values: 5000x181}
      - {series: 'adclick_live_evaluation{metric="baseline_click_rate"}', values: 0.01x181}
      - {series: 'adclick_live_rows{state="shown"}', values: 5000x181}
      - {series: 'adclick_live_rows{state="clicked"}', values: 50x90 0x90}
      - {series: adclick_learning_age_seconds, values: 0.2x90 0+60x90}
      - {series: adclick_click_only_kinds, values: 0x90 1x90}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: []
      - expr: *firing
        eval_time: 175m
        exp_samples:
          - {labels: '{alertname="AdclickDown"}', value: 1}
          - {labels: '{alertname="AdclickErrors"}', value: 1}
          - {labels: '{alertname="AdclickSlow"}', value: 1}
          - {labels: '{alertname="AdclickModelLoadFailed"}', value: 1}
          - {labels: '{alertname="AdclickOutOfRange"}', value: 1}
          - {labels: '{alertname="AdclickNotRecording"}', value: 1}
          - {labels: '{alertname="AdclickDrift"}', value: 1}
          - {labels: '{alertname="AdclickNoBetterThanTheClickRate"}', value: 1}
          - {labels: '{alertname="AdclickNoClicks"}', value: 1}
          - {labels: '{alertname="AdclickOnlyClicks"}', value: 1}
          - {labels: '{alertname="AdclickLearningStalled"}', value: 1}

  - name: The service is down once its last pod is gone, and not when one of two goes
    interval: 1m
    input_series:
      - {series: 'up{job="adclick",instance="a"}', values: 1x5 stale}
      - {series: 'up{job="adclick",instance="b"}', values: 1x15 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 18m
        exp_samples: [{labels: '{alertname="AdclickDown"}', value: 1}]

  - name: Probes and scrapes do not hide failing predictions
    interval: 1m
    input_series:
      - {series: 'up{job="adclick"}', values: 1x20}
      - {series: 'adclick_requests_total{route="/health",status="200"}', values: 0+120x20}
      - {series: 'adclick_requests_total{route="/metrics",status="200"}', values: 0+40x20}
      - {series: 'adclick_requests_total{route="/predict/batch",status="422"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="AdclickErrors"}', value: 1}]
