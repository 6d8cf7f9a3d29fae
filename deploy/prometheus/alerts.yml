# Every instance of a replicated router answers with its leader's figures, hence the min and max.
groups:
  - name: martlet
    rules:
      # A router counts as gone when half of those that know it miss it. So a shop that is cut off
      # is one alert, and neither one from each other router nor one for each that it misses itself.
      - record: peer:martlet_peer_reachable:gone
        expr: avg by (peer) (min by (router, peer) (martlet_peer_reachable)) <= 0.5
      # A router that is gone has the alert MartletRouterUnreachable instead.
      - alert: MartletNotScraped
        expr: >-
          up{job="martlet"} == 0
          unless on (instance) label_replace(peer:martlet_peer_reachable:gone, "instance", "$1", "peer", "(.*)")
          unless on (instance) (last_over_time(martlet_build_info[1d])
          and on (router) label_replace(peer:martlet_peer_reachable:gone, "router", "$1", "peer", "(.*)"))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or has no leader"
      - alert: MartletDiskFull
        expr: max by (router) (martlet_disk_full) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.router }} refuses persistent messages for lack of disk space"
      - alert: MartletLimitRefuses
        expr: max by (router, limit, of) (increase(martlet_limit_refused_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} refuses at its limit: {{ $labels.limit }}"
      - alert: MartletLimitNear
        expr: max by (router, limit) (martlet_limit_used{limit=~"retained|descriptors"} / martlet_limit_max) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} is near its limit: {{ $labels.limit }}"
      - alert: MartletRouterUnreachable
        expr: max by (peer) (peer:martlet_peer_reachable:gone)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The router {{ $labels.peer }} is unreachable"
      - alert: MartletCertificateExpires
        expr: min by (router) (martlet_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.router }} expires within 30 days"
      - alert: MartletInstanceDown
        expr: min by (router, member) (martlet_raft_member_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The instance {{ $labels.member }} of {{ $labels.router }} is unreachable or does not vote"
      - alert: MartletInstanceLags
        expr: max by (router, member) (martlet_raft_member_lag_bytes) > 32 * 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The instance {{ $labels.member }} of {{ $labels.router }} is more than 32 MiB behind"
      - alert: MartletElections
        expr: max by (router) (changes(martlet_raft_term[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} keeps changing its leader"
      - alert: MartletConnectorDown
        expr: >-
          min by (router, connector) (martlet_connector_up) == 0
          unless on (connector) label_replace(peer:martlet_peer_reachable:gone, "connector", "$1", "peer", "(.*)")
          unless on (router) label_replace(peer:martlet_peer_reachable:gone, "router", "$1", "peer", "(.*)")
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The connector {{ $labels.connector }} of {{ $labels.router }} has no link"
      - alert: MartletLaneBacklog
        expr: sum by (peer) (max by (router, peer) (martlet_lane_depth)) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages pile up for {{ $labels.peer }}"
      - alert: MartletDrops
        expr: max by (router, reason) (increase(martlet_dropped_total{reason!~"expired|offline|purged|queue-deleted|duplicate"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} drops messages: {{ $labels.reason }}"
      - alert: MartletDeadLetters
        expr: max by (router) (martlet_queue_depth{kind="dead-letters"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "routerdlq on {{ $labels.router }} holds messages"
      - alert: MartletOtherDeadLetters
        expr: max by (router, queue) (martlet_dead_letters{queue!="routerdlq"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The dead-letter queue {{ $labels.queue }} on {{ $labels.router }} holds messages"
      - alert: MartletConsumerStuck
        expr: max by (router) (martlet_stuck_consumers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A consumer on {{ $labels.router }} holds messages and acknowledges none"
      # A queue with no consumer is left out, since an offline client's messages are meant to wait.
      - alert: MartletConsumersBehind
        expr: >-
          max by (router, queue) (martlet_queue_oldest_message_age_seconds > 3600
          and martlet_queue_consumers > 0 and martlet_queue_paused == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} on {{ $labels.router }} has consumers, and a message that is over an hour old"
      - alert: MartletQueueLeftPaused
        expr: max by (router) (martlet_queues_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A queue on {{ $labels.router }} has been paused for an hour"
      - alert: MartletLaneStale
        expr: max by (router, peer) (martlet_lane_oldest_message_age_seconds > 3600 and martlet_peer_reachable == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} reaches {{ $labels.peer }}, but has a message for it that is over an hour old"
      - alert: MartletQueueNearlyFull
        expr: max by (router, queue) (martlet_queue_depth / martlet_queue_max_messages) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} on {{ $labels.router }} is near its limit"
      - alert: MartletBacklogUnread
        expr: max by (router, queue) (martlet_queue_depth > 100000 and martlet_queue_consumers == 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Nobody reads {{ $labels.queue }} on {{ $labels.router }}"
      - alert: MartletPublishersHeldBack
        expr: max by (router) (avg_over_time(martlet_queues_holding_back[10m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Publishers on {{ $labels.router }} keep waiting for a subscriber"
      - alert: MartletXaInDoubt
        expr: max by (router) (martlet_xa_oldest_prepared_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "An XA branch on {{ $labels.router }} has waited five minutes for its transaction manager"
      - alert: MartletMemorySpent
        expr: max by (router) (martlet_memory_bytes / martlet_memory_budget_bytes) > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.router }} has spent its memory budget"
