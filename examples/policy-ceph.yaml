# For clusters that run Ceph under Rook, on disks that a reimage leaves alone. docs/gates.md explains it.
apiVersion: refit.cluster.x-k8s.io/v1alpha1
kind: UpgradePolicy
metadata:
  name: ceph
spec:
  clusterSelector:
    matchLabels:
      storage: ceph
  budget: 1
  gates:
    # Rook asks Ceph once a minute, so a shorter soak could pass on an answer from before the last machine.
    - name: ceph-healthy
      soakSeconds: 180
      object:
        apiVersion: ceph.rook.io/v1
        kind: CephCluster
        namespace: rook-ceph
        name: rook-ceph
        field:
          path: .status.ceph.health
          values: [HEALTH_OK]
    # Without its operator, a CephCluster goes on showing the last health that it had.
    - name: rook-operator
      soakSeconds: 180
      object:
        apiVersion: apps/v1
        kind: Deployment
        namespace: rook-ceph
        name: rook-ceph-operator
        field:
          path: .status.availableReplicas
          values: ["1"]
    # Ceph is healthy again once it has made up for an OSD that never came back.
    - name: osds-up
      object:
        apiVersion: apps/v1
        kind: Deployment
        namespace: rook-ceph
        selector:
          matchLabels:
            app: rook-ceph-osd
        condition:
          type: Available
