# promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a lag that grows fires across a change of coordinator, and a steady one does not
    interval: 1m
    input_series:
      - series: shardlog_group_lag_records{job="shardlog", instance="a", group="slow", topic="t"}
        values: 20000+100x20 stale
      - series: shardlog_group_lag_records{job="shardlog", instance="b", group="slow", topic="t"}
        values: _x21 22100+100x20
      - series: shardlog_group_lag_records{job="shardlog", instance="a", group="steady", topic="t"}
        values: 50000+0x40
    alert_rule_test:
      - eval_time: 30m
        alertname: ShardlogConsumerLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, job: shardlog, group: slow, topic: t}
            exp_annotations:
              summary: Group slow is 23000 records behind in t, and losing ground.
              description: Its consumers are too slow, or gone. If it is abandoned, delete it.

  - name: each cluster needs a controller of its own
    interval: 1m
    input_series:
      - {series: 'shardlog_controller{job="shardlog-a", instance="1"}', values: 1+0x5}
      - {series: 'shardlog_controller{job="shardlog-a", instance="2"}', values: 0+0x5}
      - {series: 'shardlog_controller{job="shardlog-b", instance="3"}', values: 0+0x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: ShardlogNoSingleController
        exp_alerts:
          - exp_labels: {severity: critical, job: shardlog-b}
            exp_annotations:
              summary: 0 brokers say that they are the controller.
              description: Without exactly one, partitions do not fail over. Check etcd.

  - name: only a broker's descriptors count
    interval: 1m
    input_series:
      - {series: 'process_open_fds{job="shardlog", instance="1"}', values: 95+0x9}
      - {series: 'process_max_fds{job="shardlog", instance="1"}', values: 100+0x9}
      - {series: 'shardlog_build_info{job="shardlog", instance="1", version="1"}', values: 1+0x9}
      - {series: 'process_open_fds{job="other", instance="2"}', values: 95+0x9}
      - {series: 'process_max_fds{job="other", instance="2"}', values: 100+0x9}
    alert_rule_test:
      - eval_time: 8m
        alertname: ShardlogDescriptorsRunningOut
        exp_alerts:
          - exp_labels: {severity: warning, job: shardlog, instance: "1"}
            exp_annotations:
              summary: 1 is near its limit on open files.
              description: It will refuse connections. Raise LimitNOFILE.
