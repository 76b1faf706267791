# The cluster of every scenario, in the shape that metal3-dev-env gives its own.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER}
spec:
  clusterNetwork:
    apiServerPort: ${PORT}
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/12]
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ${CLUSTER}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: Metal3Cluster
    name: ${CLUSTER}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3Cluster
metadata:
  name: ${CLUSTER}
spec:
  controlPlaneEndpoint:
    host: ${VIP}
    port: ${PORT}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER}
spec:
  replicas: ${CONTROL_PLANES}
  version: ${VERSION}
  rollout:
    strategy:
      rollingUpdate:
        maxSurge: 1
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Metal3MachineTemplate
        name: ${TEMPLATE}
  kubeadmConfigSpec:
    clusterConfiguration:
      etcd:
        local:
          # kubeadm chooses etcd's flags by this tag, so it must name the etcd that the images hold.
          imageTag: 3.5.16-0
          # The members share a few cores. With etcd's defaults, a busy moment causes an election.
          extraArgs:
            - {name: heartbeat-interval, value: "250"}
            - {name: election-timeout, value: "2500"}
    initConfiguration:
      nodeRegistration: &registration
        name: "{{ ds.meta_data.name }}"
        # The hosts have no route to a registry, and share a kernel whose configuration they cannot read.
        imagePullPolicy: Never
        ignorePreflightErrors: [SystemVerification]
        kubeletExtraArgs:
          - name: node-labels
            value: "metal3.io/uuid={{ ds.meta_data.uuid }}"
      skipPhases: [addon/coredns]
    joinConfiguration:
      controlPlane: {}
      nodeRegistration: *registration
    preKubeadmCommands:
      # Left to its defaults, kube-proxy changes the shared kernel's connection limits.
      - "! grep -qs InitConfiguration /run/kubeadm/kubeadm.yaml || cat /etc/kube-proxy.yaml >>/run/kubeadm/kubeadm.yaml"
      - systemctl enable --now keepalived
    files:
      - path: /etc/kube-proxy.yaml
        content: |

          ---
          apiVersion: kubeproxy.config.k8s.io/v1alpha1
          kind: KubeProxyConfiguration
          conntrack:
            maxPerCore: 0
      # As in metal3-dev-env, any answer passes the check: the VIP stays on an API server that has lost its etcd.
      - path: /etc/keepalived/keepalived.conf
        content: |
          vrrp_script api_answers {
              script "/usr/bin/curl -sk https://127.0.0.1:${PORT}/healthz"
              interval 3
              timeout 3
              rise 1
              fall 3
              init_fail
          }
          vrrp_instance api {
              state MASTER
              interface enp2s0
              virtual_router_id 2
              priority 101
              advert_int 1
              higher_prio_send_advert true
              virtual_ipaddress {
                  ${VIP}
              }
              track_script {
                  api_answers
              }
          }
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${POOL}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.name }}"
          imagePullPolicy: Never
          ignorePreflightErrors: [SystemVerification]
          kubeletExtraArgs:
            - name: node-labels
              value: "metal3.io/uuid={{ ds.meta_data.uuid }}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${POOL}
spec:
  clusterName: ${CLUSTER}
  replicas: ${WORKERS}
  selector:
    matchLabels:
      pool: ${POOL}
  template:
    metadata:
      labels:
        pool: ${POOL}
    spec:
      clusterName: ${CLUSTER}
      version: ${VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ${POOL}
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Metal3MachineTemplate
        name: ${TEMPLATE}
