rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'martlet_peer_reachable{router="a", peer="b", instance="0"}', values: 1 0 0 0 0}
      - {series: 'martlet_peer_reachable{router="a", peer="b", instance="1"}', values: 1 0 0 0 0}
      - {series: 'martlet_dropped_total{router="a", reason="expired"}', values: 0 5 10 15 20}
      - {series: 'martlet_dropped_total{router="a", reason="overflow"}', values: 0 0 0 1 1}
      - {series: 'martlet_limit_refused_total{router="a", limit="descriptors"}', values: 0 0 0 7 7}
    alert_rule_test:
      - alertname: MartletLimitRefuses
        eval_time: 4m
        exp_alerts:
          - exp_labels: {router: a, limit: descriptors, severity: warning}
            exp_annotations: {summary: "a refuses at its limit: descriptors"}
      - {alertname: MartletRouterUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: MartletRouterUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {router: a, peer: b, severity: critical}
            exp_annotations: {summary: a has no route to b}
      - alertname: MartletDrops
        eval_time: 4m
        exp_alerts:
          - exp_labels: {router: a, reason: overflow, severity: warning}
            exp_annotations: {summary: "a drops messages: overflow"}
  - interval: 1m
    input_series:
      - {series: 'martlet_queue_oldest_message_age_seconds{router="a", queue="read"}', values: 4000+60x70}
      - {series: 'martlet_queue_consumers{router="a", queue="read"}', values: 1x70}
      - {series: 'martlet_queue_paused{router="a", queue="read"}', values: 0x70}
      - {series: 'martlet_queue_oldest_message_age_seconds{router="a", queue="offline"}', values: 4000+60x70}
      - {series: 'martlet_queue_consumers{router="a", queue="offline"}', values: 0x70}
      - {series: 'martlet_queue_paused{router="a", queue="offline"}', values: 0x70}
      - {series: 'martlet_xa_oldest_prepared_seconds{router="a"}', values: 0+60x70}
      - {series: 'martlet_queues_paused{router="a"}', values: 1x70}
      - {series: 'martlet_stuck_consumers{router="a"}', values: 0 2x70}
      - {series: 'martlet_dead_letters{router="a", queue="routerdlq"}', values: 3x70}
      - {series: 'martlet_dead_letters{router="a", queue="failed"}', values: 3x70}
      - {series: 'martlet_lane_oldest_message_age_seconds{router="a", peer="b"}', values: 4000+60x70}
      - {series: 'martlet_peer_reachable{router="a", peer="b"}', values: 0x30 1x40}
    alert_rule_test:
      - alertname: MartletConsumersBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {router: a, queue: read, severity: warning}
            exp_annotations: {summary: "read on a has consumers, and a message that is over an hour old"}
      - alertname: MartletConsumerStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: {router: a, severity: warning}
            exp_annotations: {summary: A consumer on a holds messages and acknowledges none}
      - alertname: MartletOtherDeadLetters
        eval_time: 10m
        exp_alerts:
          - exp_labels: {router: a, queue: failed, severity: warning}
            exp_annotations: {summary: The dead-letter queue failed on a holds messages}
      - {alertname: MartletQueueLeftPaused, eval_time: 30m, exp_alerts: []}
      - alertname: MartletQueueLeftPaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {router: a, severity: warning}
            exp_annotations: {summary: A queue on a has been paused for an hour}
      - {alertname: MartletLaneStale, eval_time: 30m, exp_alerts: []}
      - alertname: MartletLaneStale
        eval_time: 60m
        exp_alerts:
          - exp_labels: {router: a, peer: b, severity: warning}
            exp_annotations: {summary: "a reaches b, but has a message for it that is over an hour old"}
      - {alertname: MartletXaInDoubt, eval_time: 4m, exp_alerts: []}
      - alertname: MartletXaInDoubt
        eval_time: 7m
        exp_alerts:
          - exp_labels: {router: a, severity: critical}
            exp_annotations: {summary: An XA branch on a has waited five minutes for its transaction manager}
