# Prometheus alert rules. They expect one job for each cluster, with "shardlog" in its name.
groups:
  - name: shardlog-availability
    rules:
      - alert: ShardlogBrokerDown
        expr: up{job=~".*shardlog.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: Check its service and its log. Other brokers take over the partitions that they replicate.
      - alert: ShardlogBrokerNotReady
        expr: shardlog_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not been ready for 15 minutes."
          description: The body of /health/ready says why.
      - alert: ShardlogShardStuck
        expr: shardlog_shards_responding == 0 and shardlog_registered == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A shard of {{ $labels.instance }} does not answer."
          description: Most likely a disk hangs. Check the kernel's log.
      - alert: ShardlogLeaderlessPartitions
        expr: max by (job) (shardlog_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions take no reads or writes."
          description: Start the brokers that hold them. shardlog cluster status names those.
      - alert: ShardlogOfflineLogs
        expr: sum by (job, instance) (shardlog_shard_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $value }} of its logs."
          description: Its log says why.
      - alert: ShardlogDamagedLogs
        expr: sum by (job, instance) (shardlog_shard_damaged_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged logs, and no healthy replica to copy."
          description: Its log names the files. Bring the other replicas in sync, or restore the files.
      - alert: ShardlogBelowMinIsr
        expr: sum by (job) (shardlog_shard_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse acks=all."
          description: Too few of their replicas are in sync. Bring back the brokers that are down.
      - alert: ShardlogUnderReplicated
        expr: max by (job) (shardlog_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions lack a replica."
          description: A broker is down or behind. shardlog_follower_lag_records shows which.

  - name: shardlog-controller
    rules:
      - alert: ShardlogNoSingleController
        expr: sum by (job) (shardlog_controller) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} brokers say that they are the controller."
          description: Without exactly one, partitions do not fail over. Check etcd.
      - alert: ShardlogEtcdUnreachable
        expr: shardlog_store_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd."
          description: Records flow on, but leaders and topics cannot change.
      - alert: ShardlogLeaseLost
        expr: increase(shardlog_leases_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost its registration while it ran."
          description: It paused, or etcd is slow. Find the cause, or raise broker.session.timeout.ms.
      - alert: ShardlogUncleanElection
        expr: increase(shardlog_controller_unclean_elections_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Acknowledged records may have been lost in an unclean election.
          description: "The log of {{ $labels.instance }} names the partitions."

  - name: shardlog-capacity
    rules:
      - alert: ShardlogDiskNearlyFull
        expr: shardlog_log_dir_available_bytes / shardlog_log_dir_capacity_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} left."
          description: Lower retention, or move replicas away.
      - alert: ShardlogDiskFillingUp
        expr: >-
          predict_linear(shardlog_log_dir_available_bytes[1h], 6 * 3600) < 0
          and shardlog_log_dir_available_bytes / shardlog_log_dir_capacity_bytes < 0.4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will be full within 6 hours."
          description: shardlog_topic_size_bytes shows which topic grows.
      - alert: ShardlogStorageErrors
        expr: sum by (job, instance) (increase(shardlog_shard_storage_errors_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Reads or writes fail on {{ $labels.instance }}."
          description: A disk is full or failing. The broker's log names the file.
      - alert: ShardlogShardSaturated
        expr: rate(shardlog_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no time to spare."
          description: shardlog top shows its hottest partitions, and shardlog monitor clients who loads them.
      - alert: ShardlogDescriptorsRunningOut
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) shardlog_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
          description: It will refuse connections. Raise LimitNOFILE.

  - name: shardlog-clients
    rules:
      - alert: ShardlogSlowRequests
        expr: >-
          rate(shardlog_slow_requests_total{api=~"Produce|Fetch"}[5m])
          / rate(shardlog_requests_total{api=~"Produce|Fetch"}[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.api }} requests to {{ $labels.instance }} are slow."
          description: shardlog monitor slow shows where their time goes.
      - alert: ShardlogConsumerLagGrowing
        # Without the instance, since a group's coordinator may move.
        expr: >-
          max by (job, group, topic) (shardlog_group_lag_records) > 10000
          and max by (job, group, topic) (shardlog_group_lag_records)
          > max by (job, group, topic) (shardlog_group_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind in {{ $labels.topic }}, and losing ground."
          description: Its consumers are too slow, or gone. If it is abandoned, delete it.
