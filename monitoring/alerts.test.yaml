# An entry with no exp_alerts says that the alert does not fire then.
rule_files: [alerts.yaml]
tests:
  - name: a failed scrape of an operator fires, and that of another program does not
    interval: 1m
    input_series:
      - series: 'up{job="pods", instance="a"}'
        values: 1 1 0x30
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1 1 stale
      - series: 'up{job="pods", instance="b"}'
        values: 0x30
      - series: 'up{job="unwedge", instance="new"}'
        values: 0x30
    alert_rule_test:
      - {alertname: UnwedgeScrapeFailing, eval_time: 4m}
      - alertname: UnwedgeScrapeFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: a}
            exp_annotations:
              summary: "a of pods cannot be scraped, so its other alerts cannot fire"
              description: "Run `unwedge status`. If the replica is fine, check the scraper's token and its binding to the observer role."
          - exp_labels: {severity: warning, job: unwedge, instance: new}
            exp_annotations:
              summary: "new of unwedge cannot be scraped, so its other alerts cannot fire"
              description: "Run `unwedge status`. If the replica is fine, check the scraper's token and its binding to the observer role."

  - name: a rollout is no loss, but the end of the last replica is
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1x5 stale
      - series: 'unwedge_healthy{job="pods", instance="b", operator="shop"}'
        values: _x8 1x22 stale
    alert_rule_test:
      - {alertname: UnwedgeOperatorGone, eval_time: 25m}
      - alertname: UnwedgeOperatorGone
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, operator: shop}
            exp_annotations:
              summary: "No replica of shop serves metrics any more"
              description: "Run `unwedge status`, and look at its pods. If it was removed on purpose, silence this for a day."

  - name: a lasting breakage fires once, a short one never, and a slow sync apart
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1 0 0 1 0x25 1x5
      - series: 'unwedge_ready{job="pods", instance="a", operator="shop"}'
        values: 1 0 0 1 0x25 1x5
      - series: 'unwedge_healthy{job="pods", instance="b", operator="shop"}'
        values: 1x35
      - series: 'unwedge_ready{job="pods", instance="b", operator="shop"}'
        values: 0x35
    alert_rule_test:
      - {alertname: UnwedgePartBroken, eval_time: 7m}
      - alertname: UnwedgePartBroken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, instance: a, operator: shop}
            exp_annotations:
              summary: "A part of shop is broken"
              description: "Run `unwedge status` for the part and the reason."
      - {alertname: UnwedgePartBroken, eval_time: 32m}
      - {alertname: UnwedgeNotReady, eval_time: 14m}
      - alertname: UnwedgeNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: b, operator: shop}
            exp_annotations:
              summary: "shop does not become ready, though nothing is broken"
              description: "Its first sync has not finished. /statusz shows which watch is still syncing."

  - name: stuck objects fire once for all replicas, and those that wait much later
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1x70
      - series: 'unwedge_healthy{job="pods", instance="b", operator="shop"}'
        values: 1x70
      - series: 'unwedge_problems{job="pods", instance="a", subject="object", controller="cart", state="failing", reason="Forbidden"}'
        values: 7x70
      - series: 'unwedge_problems{job="pods", instance="b", subject="object", controller="cart", state="failing", reason="Forbidden"}'
        values: 7x70
      - series: 'unwedge_problems{job="pods", instance="a", subject="object", controller="cart", state="waiting", reason="NoStock"}'
        values: 2x70
      - series: 'unwedge_problems{job="pods", instance="a", subject="task", controller="cart", state="failing", reason="Panicked"}'
        values: 1x70
    alert_rule_test:
      - {alertname: UnwedgeObjectsFailing, eval_time: 14m}
      - alertname: UnwedgeObjectsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, operator: shop, controller: cart, reason: Forbidden}
            exp_annotations:
              summary: "shop: 7 failing in controller cart, for Forbidden"
              description: "Run `unwedge status` for their names, and `unwedge why KIND/NAME` for one."
      - {alertname: UnwedgeObjectsWaiting, eval_time: 59m}
      - alertname: UnwedgeObjectsWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, job: pods, operator: shop, controller: cart, reason: NoStock}
            exp_annotations:
              summary: "shop: 2 waiting in controller cart, for NoStock"
              description: "Run `unwedge status` for their names, and `unwedge why KIND/NAME` for one."

  - name: a queue that falls behind fires
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1x20
      - series: 'unwedge_oldest_queued_seconds{job="pods", instance="a", controller="cart"}'
        values: 0+60x20
    alert_rule_test:
      - {alertname: UnwedgeQueueBehind, eval_time: 9m}
      - alertname: UnwedgeQueueBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, operator: shop, controller: cart}
            exp_annotations:
              summary: "shop: work for controller cart is 12m 0s overdue"
              description: "Its workers do not keep up. /statusz shows the passes under way."

  - name: a crash loop of an operator fires, and that of another program does not
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="shop"}'
        values: 1x10
      - series: 'process_start_time_seconds{job="pods", instance="a"}'
        values: 1 1 2 2 2 3 3 4 4
      - series: 'process_start_time_seconds{job="pods", instance="b"}'
        values: 1+1x8
    alert_rule_test:
      - {alertname: UnwedgeRestarting, eval_time: 5m}
      - alertname: UnwedgeRestarting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: a}
            exp_annotations:
              summary: "a of pods has restarted 3 times in half an hour"
              description: "No fault of the cluster ends an operator. Look for an OOM kill or a failed liveness probe."

  - name: a certificate in the last quarter of its life fires, and a renewed one does not
    interval: 1m
    input_series:
      - series: 'unwedge_certificate_start_time_seconds{job="pods", instance="a", certificate="webhook"}'
        values: 0x100
      - series: 'unwedge_certificate_expiry_time_seconds{job="pods", instance="a", certificate="webhook"}'
        values: 6000x100
      - series: 'unwedge_certificate_start_time_seconds{job="pods", instance="b", certificate="webhook"}'
        values: 0x50 3000x49
      - series: 'unwedge_certificate_expiry_time_seconds{job="pods", instance="b", certificate="webhook"}'
        values: 6000x50 9000x49
    alert_rule_test:
      - {alertname: UnwedgeCertificateExpiring, eval_time: 75m}
      - alertname: UnwedgeCertificateExpiring
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, job: pods, instance: a, certificate: webhook}
            exp_annotations:
              summary: "The webhook certificate of a has 15m 0s left"
              description: "Its renewal is overdue. Run `unwedge status` for the reason; if it is mounted, look at its issuer."

  - name: a Lease that no replica works under fires, and a standby does not
    interval: 1m
    input_series:
      - series: 'unwedge_healthy{job="pods", instance="a", operator="greeter"}'
        values: 1x20
      - series: 'unwedge_healthy{job="pods", instance="b", operator="greeter"}'
        values: 1x20
      - series: 'leader_election_master_status{job="pods", instance="a", name="greeter-leader"}'
        values: 1x9 0x10
      - series: 'leader_election_master_status{job="pods", instance="b", name="greeter-leader"}'
        values: 0x20
    alert_rule_test:
      - {alertname: UnwedgeNoLeader, eval_time: 9m}
      - alertname: UnwedgeNoLeader
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, operator: greeter, name: greeter-leader}
            exp_annotations:
              summary: "No replica of greeter works under the Lease greeter-leader"
              description: "Run `unwedge status` for who holds it. A rollout that changes --buckets may be stuck halfway."
