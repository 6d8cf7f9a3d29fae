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
          - exp_labels: {peer: b, severity: critical}
            exp_annotations: {summary: The router b is unreachable}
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
  # The shop s is cut off. It is scraped directly until it dies, and through a all along.
  - interval: 1m
    input_series:
      - {series: 'martlet_peer_reachable{router="a", peer="s"}', values: 1 0x30}
      - {series: 'martlet_peer_reachable{router="b", peer="s"}', values: 1 0x30}
      - {series: 'martlet_peer_reachable{router="c", peer="s"}', values: 1 0x30}
      - {series: 'martlet_peer_reachable{router="s", peer="a"}', values: 1 0x14 stale}
      - {series: 'martlet_peer_reachable{router="b", peer="a"}', values: 1x31}
      - {series: 'martlet_peer_reachable{router="c", peer="a"}', values: 1x31}
      - {series: 'martlet_connector_up{router="s", connector="a"}', values: 1 0x14 stale}
      - {series: 'martlet_build_info{router="s", instance="s:9089"}', values: 1x15 stale}
      - {series: 'up{job="martlet", instance="s:9089"}', values: 1x15 0x15}
      - {series: 'up{job="martlet", instance="s"}', values: 1 0x30}
      - {series: 'up{job="martlet", instance="other:9089"}', values: 1x20 0x10}
      - {series: 'martlet_certificate_expiry_timestamp_seconds{router="a"}', values: 2592600x31}
    alert_rule_test:
      - alertname: MartletRouterUnreachable
        eval_time: 14m
        exp_alerts:
          - exp_labels: {peer: s, severity: critical}
            exp_annotations: {summary: The router s is unreachable}
      - {alertname: MartletConnectorDown, eval_time: 14m, exp_alerts: []}
      - alertname: MartletNotScraped
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: martlet, instance: "other:9089", severity: critical}
            exp_annotations: {summary: "other:9089 does not answer, or has no leader"}
      - {alertname: MartletCertificateExpires, eval_time: 9m, exp_alerts: []}
      - alertname: MartletCertificateExpires
        eval_time: 11m
        exp_alerts:
          - exp_labels: {router: a, severity: warning}
            exp_annotations: {summary: A certificate of a expires within 30 days}
