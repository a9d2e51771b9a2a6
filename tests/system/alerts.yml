# For `promtool test rules`. Each alert has a series that must fire it, named "bad", and some that must not.
rule_files: [/usr/share/gpool/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpool",instance="bad"}', values: 0x30}
      - {series: 'up{job="gpool"}', values: 1x30}
      - {series: 'up{job="other"}', values: 0x30}
      - {series: 'gpool_gpu_faulty{instance="bad"}', values: 1x30}
      - {series: 'gpool_gpu_faulty', values: 0x30}
      - {series: 'gpool_warnings{instance="bad"}', values: 1x30}
      - {series: 'gpool_warnings', values: 0x30}
      - {series: 'gpool_gpu_temperature_celsius{instance="bad"}', values: 90x30}
      - {series: 'gpool_gpu_temperature_celsius', values: 80x30}
      - {series: 'gpool_gpu_unmanaged_processes{instance="bad"}', values: 1x30}
      - {series: 'gpool_gpu_unmanaged_processes', values: 0x30}
      - {series: 'gpool_job_unenforced{instance="bad"}', values: 1x30}
      - {series: 'gpool_job_unenforced', values: 0x30}
      - {series: 'gpool_queue_longest_wait_seconds{instance="bad"}', values: 90000x30}
      - {series: 'gpool_queue_longest_wait_seconds', values: 3600x30}
      - {series: 'gpool_job_idle_seconds{instance="bad"}', values: 50000x30}
      - {series: 'gpool_job_memory_used_bytes{instance="bad"}', values: 2000000000x30}
      - {series: 'gpool_job_idle_seconds{instance="small"}', values: 50000x30}
      - {series: 'gpool_job_memory_used_bytes{instance="small"}', values: 300000000x30}
      - {series: 'gpool_job_idle_seconds{instance="brief"}', values: 600x30}
      - {series: 'gpool_job_memory_used_bytes{instance="brief"}', values: 2000000000x30}
      - {series: 'gpool_job_share_ratio{instance="bad"}', values: 0.5x30}
      - {series: 'gpool_job_gpu_seconds_total{instance="bad"}', values: 0+6x30}
      - {series: 'gpool_job_waiting_seconds_total{instance="bad"}', values: 0+54x30}
      - {series: 'gpool_job_share_ratio{instance="served"}', values: 0.5x30}
      - {series: 'gpool_job_gpu_seconds_total{instance="served"}', values: 0+30x30}
      - {series: 'gpool_job_waiting_seconds_total{instance="served"}', values: 0+30x30}
      - {series: 'gpool_job_share_ratio{instance="light"}', values: 0.5x30}
      - {series: 'gpool_job_gpu_seconds_total{instance="light"}', values: 0+6x30}
      - {series: 'gpool_job_waiting_seconds_total{instance="light"}', values: 0+3x30}
      - {series: 'gpool_job_share_ratio{instance="capped"}', values: 0.5x30}
      - {series: 'gpool_job_gpu_seconds_total{instance="capped"}', values: 0+6x30}
      - {series: 'gpool_job_waiting_seconds_total{instance="capped"}', values: 0+54x30}
      - {series: 'gpool_job_share_ratio{instance="paused"}', values: 0.5x30}
      - {series: 'gpool_job_gpu_seconds_total{instance="paused"}', values: 0+0x30}
      - {series: 'gpool_job_waiting_seconds_total{instance="paused"}', values: 0+60x30}
      - {series: 'gpool_job_cap_ratio{instance="capped"}', values: 0.1x30}
      - {series: 'gpool_job_paused{instance="paused"}', values: 1x30}
      - {series: 'gpool_job_paused{instance="bad"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="bad"}', value: 9}
