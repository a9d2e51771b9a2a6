# Prometheus alert rules for gpool. They expect a scrape job named "gpool".
groups:
  - name: gpool
    rules:
      - alert: GpoolDown
        expr: up{job="gpool"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "gpoold on {{ $labels.instance }} does not answer, so no share holds"

      - alert: GpoolGpuFaulty
        expr: gpool_gpu_faulty == 1
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} takes no new jobs until `gpoolctl undrain`"

      - alert: GpoolWarning
        expr: gpool_warnings > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "`gpoolctl status` on {{ $labels.instance }} has a warning"

      - alert: GpoolGpuHot
        expr: gpool_gpu_temperature_celsius > 87
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} is at {{ $value }} °C"

      - alert: GpoolUnmanagedProcess
        expr: gpool_gpu_unmanaged_processes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A process on GPU {{ $labels.gpu }} has no shim, and so no share or limit"

      - alert: GpoolJobNotEnforced
        expr: gpool_job_unenforced == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The terms of job {{ $labels.job_id }} have not held"

      # It always has work, no cap or pause explains it, and it gets under half of its share.
      - alert: GpoolJobUnderShare
        expr: |
          rate(gpool_job_gpu_seconds_total[5m]) < gpool_job_share_ratio / 2
          and rate(gpool_job_gpu_seconds_total[5m]) + rate(gpool_job_waiting_seconds_total[5m]) > 0.9
          unless gpool_job_cap_ratio
          unless gpool_job_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} gets far less than its share. See `gpoolctl why`"

      - alert: GpoolIdleJobHoldsMemory
        expr: gpool_job_idle_seconds > 12 * 3600 and gpool_job_memory_used_bytes > 2 ^ 30
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} holds memory and launches nothing"

      - alert: GpoolQueueStuck
        expr: gpool_queue_longest_wait_seconds > 24 * 3600
        labels: {severity: info}
        annotations:
          summary: "A request on {{ $labels.instance }} has waited for a day. See `gpoolctl queue`"
