# For `promtool test rules`: each example alert fires for its fault, and none for a sound gateway.
rule_files: [../../../config/alerts.yml]
tests:
  - name: a sound gateway, with a spare port that has no cable
    interval: 1m
    input_series:
      - {series: 'up{job="dpdk-ipoib"}', values: 1x70}
      - {series: ipoib_interface_up, values: 1x70}
      - {series: ipoib_address_conflicts, values: 0+0x70}
      - {series: 'ipoib_port_active{port="a"}', values: 1x70}
      - {series: 'ipoib_sa_answering{port="a"}', values: 1x70}
      - {series: 'ipoib_port_active{port="b"}', values: 0+0x70}
      - {series: 'ipoib_sa_answering{port="b"}', values: 0+0x70}
      - {series: 'ipoib_port_rate_bytes_per_second{port="a"}', values: 100x70}
      - {series: ipoib_refused_groups, values: 0+0x70}
      - {series: 'ipoib_dropped_packets_total{reason="no_route"}', values: 0+60000x70}
      - {series: ipoib_worker_idle_seconds_total, values: 0+30x70}
      - {series: ipoib_draining, values: 0+0x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 65m, exp_samples: []}

  - name: everything wrong at once
    interval: 1m
    input_series:
      - {series: 'up{job="dpdk-ipoib"}', values: 0+0x70}
      - {series: ipoib_interface_up, values: 0+0x70}
      - {series: ipoib_address_conflicts, values: 1x70}
      - {series: ipoib_port_active, values: 1x70}
      - {series: ipoib_sa_answering, values: 0+0x70}
      - {series: ipoib_port_rate_bytes_per_second, values: 100x10 25x60}
      - {series: ipoib_refused_groups, values: 1x70}
      - {series: 'ipoib_dropped_packets_total{reason="no_buffer"}', values: 0+60000x70}
      - {series: ipoib_worker_idle_seconds_total, values: 0+1x70}
      - {series: ipoib_draining, values: 1x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{}', value: 9}]
