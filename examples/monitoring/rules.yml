# Alerting rules for Prometheus. They expect the scrape job to be named drupe.
# An alert about a board has that board's labels, such as label_site, for Alertmanager to route by.
groups:
- name: drupe
  rules:
  - alert: DrupeMasterDown
    expr: max(up{job="drupe"}) == 0 or absent(up{job="drupe"})
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No master answers. The boards keep running, but the other alerts are blind.

  - alert: DrupeMostBoardsNotReady
    expr: drupe_nodes{status="NotReady"} > ignoring (status) drupe_nodes{status="Ready"}
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} boards are not ready, which is most of them. Check the master's network."

  - alert: DrupeBoardNotReady
    expr: drupe_node_labels and on (job, instance, node) drupe_node_ready == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }} is offline, or its runtime does not answer."
      description: drupe describe node {{ $labels.node }}

  - alert: DrupeBoardFault
    expr: drupe_node_fault{condition!="UpdateLocked"}
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }} has {{ $labels.condition }}."
      description: drupe describe node {{ $labels.node }}

  - alert: DrupeWorkloadDown
    expr: drupe_workload_pods_available == 0 and drupe_workload_pods_wanted > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has no available pod."
      description: drupe describe {{ $labels.kind | toLower }}/{{ $labels.name }} -n {{ $labels.namespace }}

  # A large fleet always has a few boards away, so a tenth may be missing.
  - alert: DrupeWorkloadDegraded
    expr: 0 < drupe_workload_pods_available < 0.9 * drupe_workload_pods_wanted
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} lacks over a tenth of its pods."
      description: drupe describe {{ $labels.kind | toLower }}/{{ $labels.name }} -n {{ $labels.namespace }}

  # The reason is left out, because that of a crashing pod keeps changing and would restart the wait.
  - alert: DrupePodsFailing
    expr: sum by (namespace) (max_over_time(drupe_pods_troubled{reason!~"Unplaced|UpdateHeld"}[3m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Pods in {{ $labels.namespace }} crash, cannot start, or have rolled back."
      description: drupe status

  - alert: DrupePodsUnplaced
    expr: drupe_pods_troubled{reason="Unplaced"}
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} pods in {{ $labels.namespace }} fit on no board."
      description: drupe status

  - alert: DrupeUpdateHeld
    expr: drupe_pods_troubled{reason="UpdateHeld"}
    for: 2d
    labels: {severity: info}
    annotations:
      summary: "Updates in {{ $labels.namespace }} have waited two days for a lock or a window."
      description: drupe status

  - alert: DrupeUpgradeFailed
    expr: drupe_upgrade_nodes{state="failed"} > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "The upgrade of the {{ $labels.part }} has failed on {{ $value }} boards."
      description: drupe rollout status upgrade/{{ $labels.part }}
