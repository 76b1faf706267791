# Prometheus alert rules for refit. See docs/monitoring.md.
#
# A wait is passed up from a Machine to its owners, so the rules group by its cause: one cause, one alert.
# `max_over_time` bridges the scrapes that are lost when another replica takes a role over.
groups:
- name: refit-rollouts
  rules:
  - alert: RefitBlocked
    # Not the waits that an operator has asked for, nor an upgrade that queues behind another.
    expr: |
      count by (cluster_namespace, cluster_name, code, object) (
        max_over_time(refit_waiting_since_timestamp_seconds{
          routine="false", code!~"Paused|OnDelete|OutsideWindow|ApprovalPending|NodeHeld|UpgradeInProgress"
        }[3m])
      )
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.code }} at {{ $labels.object }} in {{ $labels.cluster_namespace }} has lasted 15 minutes.'
      description: '`refit status` gives the cause and the remedy.'

  - alert: RefitStepSlow
    # Not the waits for a turn or for time, which may last as long as a whole rollout.
    expr: |
      count by (cluster_namespace, cluster_name, code, object) (
        max_over_time(refit_waiting_since_timestamp_seconds{
          routine="true", code!~"ControlPlaneNotStable|BudgetSpent|PoolOrder|FleetTurn|GateSoaking"
        }[3m])
      )
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.code }} at {{ $labels.object }} in {{ $labels.cluster_namespace }} has lasted an hour.'
      description: 'Healthy rollouts pass through this wait. `refit status` says where to look.'

  - alert: RefitRolloutStalled
    # For a cause that keeps changing, which the rules above would miss.
    expr: |
      max by (cluster_namespace, cluster_name) (max_over_time(refit_machines_outdated[3m]) > 0)
        >= max by (cluster_namespace, cluster_name) (max_over_time(refit_machines_outdated[3m] offset 10m))
      unless on (cluster_namespace, cluster_name)
        max_over_time(refit_waiting_since_timestamp_seconds{
          code=~"Paused|OnDelete|OutsideWindow|ApprovalPending|NodeHeld|FleetTurn|GateSoaking"
        }[3m])
    for: 3h
    labels:
      severity: warning
    annotations:
      summary: 'The outdated machines of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} have not become fewer in 3 hours.'
      description: '`refit status` says what is being waited for.'

  - alert: RefitUpgradeHalted
    expr: max by (cluster_namespace, cluster_name, name) (max_over_time(refit_upgrade_phase{phase="Halted"}[3m]))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'ClusterUpgrade {{ $labels.cluster_namespace }}/{{ $labels.name }} has halted.'
      description: 'Mend the cause that `refit status` gives and run `refit retry`, or run `refit rollback`.'

- name: refit-manager
  rules:
  - alert: RefitAbsent
    expr: absent(refit_build_info)
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: No refit manager answers Prometheus.
      description: If none runs, nothing is rolled out or remediated, and its webhooks refuse edits.

  - alert: RefitRoleNotRunning
    expr: sum by (role) (refit_leader) == 0
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: 'No replica runs the role {{ $labels.role }}.'
      description: The manager's log names the Lease, the CRD or the upstream pod that it waits for.

  - alert: RefitReconcilesFailing
    # An object that keeps failing is retried every 15 seconds. A share of all would hide it in a large fleet.
    expr: sum by (kind) (increase(refit_reconciles_total{result="error"}[5m])) > 5
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: 'Reconciles of {{ $labels.kind }} have kept failing for 30 minutes.'
      description: The manager's log has each error, under "will retry".

  - alert: RefitWebhookCertificateExpiring
    # The gauge is 0 until the first certificate is served.
    expr: min(refit_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 86400
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: refit's webhook certificate expires within 30 days.
      description: It should have been replaced 120 days before its end. The manager's log says why it was not.
