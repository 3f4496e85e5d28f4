# Prometheus alert rules for every operator that is built on unwedge. docs/on-call.md explains them.
# Test with: promtool test rules monitoring/alerts.test.yaml
#
# Only unwedge_healthy and unwedge_ready name the operator, so the rules take that label from there.
groups:
  - name: unwedge
    rules:
      - alert: UnwedgeScrapeFailing
        # A target that has never answered can be recognised only by the name of its job.
        expr: |
          up{job=~"unwedge.*"} == 0
          or (up == 0 and on (job, instance) last_over_time(unwedge_healthy[1d]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped, so its other alerts cannot fire"
          description: Run `unwedge status`. If the replica is fine, check the scraper's token and its binding to the observer role.

      - alert: UnwedgeOperatorGone
        expr: |
          count by (job, namespace, operator) (last_over_time(unwedge_healthy[1d]))
          unless count by (job, namespace, operator) (unwedge_healthy)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.operator }} serves metrics any more
          description: Run `unwedge status`, and look at its pods. If it was removed on purpose, silence this for a day.

      - alert: UnwedgePartBroken
        # Without the reason, so that an outage whose reason changes does not start the wait afresh.
        expr: unwedge_healthy == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A part of {{ $labels.operator }} is broken
          description: Run `unwedge status` for the part and the reason.

      - alert: UnwedgeNoLeader
        expr: |
          max by (job, namespace, operator, name) (
            leader_election_master_status + on (job, instance) group_left (operator) 0 * unwedge_healthy
          ) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.operator }} works under the Lease {{ $labels.name }}
          description: Run `unwedge status` for who holds it. A rollout that changes --buckets may be stuck halfway.

      - alert: UnwedgeNotReady
        expr: unwedge_ready == 0 unless unwedge_healthy == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }} does not become ready, though nothing is broken"
          description: Its first sync has not finished. /statusz shows which watch is still syncing.

      - alert: UnwedgeObjectsFailing
        expr: |
          max by (job, namespace, operator, controller, reason) (
            unwedge_problems{subject="object", state!="waiting"}
            + on (job, instance) group_left (operator) 0 * unwedge_healthy
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }}: {{ $value }} failing in controller {{ $labels.controller }}, for {{ $labels.reason }}"
          description: Run `unwedge status` for their names, and `unwedge why KIND/NAME` for one.

      - alert: UnwedgeObjectsWaiting
        expr: |
          max by (job, namespace, operator, controller, reason) (
            unwedge_problems{subject="object", state="waiting"}
            + on (job, instance) group_left (operator) 0 * unwedge_healthy
          ) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.operator }}: {{ $value }} waiting in controller {{ $labels.controller }}, for {{ $labels.reason }}"
          description: Run `unwedge status` for their names, and `unwedge why KIND/NAME` for one.

      - alert: UnwedgeQueueBehind
        expr: |
          max by (job, namespace, operator, controller) (
            unwedge_oldest_queued_seconds + on (job, instance) group_left (operator) 0 * unwedge_healthy
          ) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operator }}: work for controller {{ $labels.controller }} is {{ $value | humanizeDuration }} overdue"
          description: Its workers do not keep up. /statusz shows the passes under way.

      - alert: UnwedgeCertificateExpiring
        # A share of its life, so that one rule fits any lifetime. We renew with a half left, and cert-manager with a third.
        expr: |
          unwedge_certificate_expiry_time_seconds - time()
            < (unwedge_certificate_expiry_time_seconds - unwedge_certificate_start_time_seconds) / 4
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left"
          description: Its renewal is overdue. Run `unwedge status` for the reason; if it is mounted, look at its issuer.

      - alert: UnwedgeRestarting
        expr: |
          changes(process_start_time_seconds[30m]) >= 3
          and on (job, instance) last_over_time(unwedge_healthy[30m])
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} has restarted {{ $value }} times in half an hour"
          description: No fault of the cluster ends an operator. Look for an OOM kill or a failed liveness probe.
