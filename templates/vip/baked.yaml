# The agent, for hosts whose image holds keepalived and /usr/local/bin/refit-agent.
# Add these to a KubeadmControlPlane's spec.kubeadmConfigSpec, in place of any keepalived.conf, and fill in:
#
#   VIP              the host of the Metal3Cluster's controlPlaneEndpoint
#   KEEPALIVED_ARGS  more flags for `refit-agent keepalived-conf`, at least: --interface enp2s0 --router-id 2
#                    A cluster that already runs VRRPv2 also needs --vrrp-version 2. See docs/vip.md.
files:
  - path: /etc/default/refit-agent
    content: |
      VIP_ARGS=--mode priority --address ${VIP}
preKubeadmCommands:
  - /usr/local/bin/refit-agent systemd-unit >/etc/systemd/system/refit-agent-vip.service || exit
  - /usr/local/bin/refit-agent keepalived-conf --address ${VIP} ${KEEPALIVED_ARGS} >/etc/keepalived/keepalived.conf || exit
  # The agent starts keepalived. Enabling that too keeps it running if the agent does not.
  - systemctl enable keepalived.service && systemctl enable --now refit-agent-vip.service || exit
