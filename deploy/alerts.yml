# Prometheus alert rules. They expect the scrape jobs "stillframe" and "stillframe-worker": see docs/monitoring.md.
# Instances that share Redis all report the same pages and jobs, so those gauges are read with max().
groups:
  - name: stillframe
    rules:
      - alert: StillframeDown
        expr: up{job=~"stillframe(-worker)?"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: StillframeStoreDown
        expr: stillframe_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, and renders every request"

      - alert: StillframeBrowserDown
        expr: stillframe_browser_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot start its browser; run stillframe doctor there"

      - alert: StillframeRendersFailing
        expr: |
          sum(rate(stillframe_renders_total{result="failed"}[10m])) / sum(rate(stillframe_renders_total[10m])) > 0.5
          and sum(increase(stillframe_renders_total{result="failed"}[10m])) >= 3
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of renders fail; the origin may be down"

      - alert: StillframeStaleCopiesHideFailures
        expr: |
          sum(rate(stillframe_requests_total{cache="stale-failing"}[10m]))
          / sum(rate(stillframe_requests_total[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get an old copy of a page that cannot be refreshed"

      - alert: StillframeBotsGetErrors
        expr: |
          sum(rate(stillframe_request_errors_total{cause!="pending"}[10m]))
          / sum(rate(stillframe_requests_total[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get no snapshot"

      - alert: StillframeNoWorkers
        expr: max(stillframe_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: There is no worker, so nothing is rendered

      - alert: StillframeQueueStuck
        expr: |
          max(sum by (instance) (stillframe_jobs{state=~"urgent|new|refresh"})) > 0
          and sum(rate(stillframe_renders_total[10m])) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} jobs are due and none is rendered; the queue may be paused"

      - alert: StillframeSitemapPagesStale
        expr: max(stillframe_sitemap_pages_fresh) / max(stillframe_sitemap_pages) < 0.8
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of sitemap pages are fresh"

      - alert: StillframeSitemapUnreadable
        expr: max(stillframe_sitemaps_failing) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A sitemap cannot be read to its end

      - alert: StillframeSlowRenders
        expr: histogram_quantile(0.95, sum by (le) (rate(stillframe_render_seconds_bucket[15m]))) > 10
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "One render in twenty takes over {{ $value | humanizeDuration }}"

      - alert: StillframeWorkerCutOff
        expr: stillframe_worker_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its server"
