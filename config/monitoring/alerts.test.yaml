# Run by `make lint`, as `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
- name: one cause is one alert, which outlasts a change of leader and ends with the wait
  interval: 1m
  input_series:
  - series: refit_waiting_since_timestamp_seconds{pod="a",cluster_namespace="ns",cluster_name="prod",kind="Machine",code="HostError",object="BareMetalHost/h",routine="false"}
    values: 1x7 stale
  - series: refit_waiting_since_timestamp_seconds{pod="b",cluster_namespace="ns",cluster_name="prod",kind="Machine",code="HostError",object="BareMetalHost/h",routine="false"}
    values: _x9 1x11 stale
  - series: refit_waiting_since_timestamp_seconds{pod="b",cluster_namespace="ns",cluster_name="prod",kind="Cluster",code="HostError",object="BareMetalHost/h",routine="false"}
    values: _x9 1x11 stale
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="edge",code="OutsideWindow",object="Cluster/edge",routine="false"}
    values: 1x30
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="lab",code="Draining",object="Node/n",routine="true"}
    values: 1x30
  alert_rule_test:
  - {alertname: RefitBlocked, eval_time: 14m}
  - alertname: RefitBlocked
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: ns, cluster_name: prod, code: HostError, object: BareMetalHost/h}
      exp_annotations:
        summary: HostError at BareMetalHost/h in ns has lasted 15 minutes.
        description: '`refit status` gives the cause and the remedy.'
  - {alertname: RefitBlocked, eval_time: 25m}

- name: a step is slow at one host, but not when it moves from host to host, nor in a queue
  interval: 1m
  input_series:
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="prod",code="HostProvisioning",object="BareMetalHost/h",routine="true"}
    values: 1x80
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="edge",code="HostProvisioning",object="BareMetalHost/a",routine="true"}
    values: 1x39 stale
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="edge",code="HostProvisioning",object="BareMetalHost/b",routine="true"}
    values: _x40 1x40
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="lab",code="FleetTurn",object="Cluster/lab",routine="true"}
    values: 1x80
  alert_rule_test:
  - {alertname: RefitStepSlow, eval_time: 59m}
  - alertname: RefitStepSlow
    eval_time: 75m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: ns, cluster_name: prod, code: HostProvisioning, object: BareMetalHost/h}
      exp_annotations:
        summary: HostProvisioning at BareMetalHost/h in ns has lasted an hour.
        description: Healthy rollouts pass through this wait. `refit status` says where to look.

- name: a rollout stalls unless it moves, is held on purpose or is done
  interval: 1m
  input_series:
  - series: refit_machines_outdated{cluster_namespace="ns",cluster_name="prod"}
    values: 3x240
  - series: refit_machines_outdated{cluster_namespace="ns",cluster_name="moving"}
    values: 3x120 2x120
  - series: refit_machines_outdated{cluster_namespace="ns",cluster_name="done"}
    values: 0x240
  - series: refit_machines_outdated{cluster_namespace="ns",cluster_name="held"}
    values: 3x240
  - series: refit_waiting_since_timestamp_seconds{cluster_namespace="ns",cluster_name="held",code="ApprovalPending"}
    values: 1x240
  alert_rule_test:
  - {alertname: RefitRolloutStalled, eval_time: 179m}
  - alertname: RefitRolloutStalled
    eval_time: 4h
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: ns, cluster_name: prod}
      exp_annotations:
        summary: The outdated machines of ns/prod have not become fewer in 3 hours.
        description: '`refit status` says what is being waited for.'

- name: only a halted upgrade alerts
  interval: 1m
  input_series:
  - series: refit_upgrade_phase{cluster_namespace="ns",cluster_name="prod",name="u",phase="Halted"}
    values: 1x10
  - series: refit_upgrade_phase{cluster_namespace="ns",cluster_name="edge",name="v",phase="Running"}
    values: 1x10
  alert_rule_test:
  - alertname: RefitUpgradeHalted
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: ns, cluster_name: prod, name: u}
      exp_annotations:
        summary: ClusterUpgrade ns/u has halted.
        description: Mend the cause that `refit status` gives and run `refit retry`, or run `refit rollback`.

- name: the last manager goes
  interval: 1m
  input_series:
  - series: refit_build_info{version="0.1.0"}
    values: 1x15 stale
  alert_rule_test:
  - {alertname: RefitAbsent, eval_time: 20m}
  - alertname: RefitAbsent
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No refit manager answers Prometheus.
        description: If none runs, nothing is rolled out or remediated, and its webhooks refuse edits.

- name: a standby is no alert, and a role that nobody runs is
  interval: 1m
  input_series:
  - {series: 'refit_leader{pod="a",role="core"}', values: 1x15}
  - {series: 'refit_leader{pod="b",role="core"}', values: 0x15}
  - {series: 'refit_leader{pod="a",role="ipam"}', values: 0x15}
  - {series: 'refit_leader{pod="b",role="ipam"}', values: 0x15}
  alert_rule_test:
  - alertname: RefitRoleNotRunning
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical, role: ipam}
      exp_annotations:
        summary: No replica runs the role ipam.
        description: The manager's log names the Lease, the CRD or the upstream pod that it waits for.

- name: one object that keeps failing alerts, and conflicts or a short burst do not
  interval: 1m
  input_series:
  - {series: 'refit_reconciles_total{kind="Machine",result="error"}', values: 0+4x40}
  - {series: 'refit_reconciles_total{kind="Cluster",result="conflict"}', values: 0+50x40}
  - {series: 'refit_reconciles_total{kind="Cluster",result="error"}', values: 0+50x5 250x35}
  alert_rule_test:
  - alertname: RefitReconcilesFailing
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, kind: Machine}
      exp_annotations:
        summary: Reconciles of Machine have kept failing for 30 minutes.
        description: The manager's log has each error, under "will retry".

- name: a certificate with 20 days left alerts, and one with 200 or none yet does not
  interval: 1m
  input_series:
  - {series: 'refit_webhook_certificate_expiry_timestamp_seconds{pod="a"}', values: 17280000x70 1728000x70}
  - {series: 'refit_webhook_certificate_expiry_timestamp_seconds{pod="b"}', values: 0x140}
  alert_rule_test:
  - {alertname: RefitWebhookCertificateExpiring, eval_time: 70m}
  - alertname: RefitWebhookCertificateExpiring
    eval_time: 140m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: refit's webhook certificate expires within 30 days.
        description: It should have been replaced 120 days before its end. The manager's log says why it was not.
