# Example alerts. List this file under rule_files in prometheus.yml, and scrape as job dpdk-ipoib.
groups:
  - name: dpdk-ipoib
    rules:
      - alert: IpoibGatewayDown
        expr: up{job="dpdk-ipoib"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not running, or its control core is stuck"

      - alert: IpoibInterfaceDown
        expr: ipoib_interface_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} is down: run dpdk-ipoib-ctl doctor"

      - alert: IpoibDuplicateAddress
        expr: ipoib_address_conflicts > 0
        labels: {severity: critical}
        annotations:
          summary: "Another host claims an address of {{ $labels.interface }}"

      - alert: IpoibSubnetAdministratorSilent
        expr: ipoib_sa_answering == 0 and ipoib_port_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New peers cannot be reached on {{ $labels.port }}: check the subnet manager"

      - alert: IpoibJoinsRefused
        expr: ipoib_refused_groups > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} cannot join some groups: run dpdk-ipoib-ctl doctor"

      - alert: IpoibLinkDegraded
        expr: >
          ipoib_port_rate_bytes_per_second < max_over_time(ipoib_port_rate_bytes_per_second[1d])
          and ipoib_port_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} is slower than it was: check the cable"

      - alert: IpoibOverloadDrops
        expr: >
          rate(ipoib_dropped_packets_total{reason=~"no_buffer|receive_ring_full|send_queue_full|handoff_full"}[5m])
          > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 100 packets a second are dropped as {{ $labels.reason }}"

      - alert: IpoibWorkerSaturated
        expr: rate(ipoib_worker_idle_seconds_total[5m]) < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} is over 95% busy: give the daemon more lcores"

      - alert: IpoibLeftDraining
        expr: ipoib_draining == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained for an hour: run dpdk-ipoib-ctl resume"
