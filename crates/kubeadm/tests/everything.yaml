# A KubeadmConfigSpec that sets a field of every kind.
clusterConfiguration:
  apiServer:
    certSANs: [api.example]
    extraArgs: [{name: v, value: "2"}, {name: v, value: "4"}, {name: runtime-config, value: ""}]
    extraEnvs: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    extraVolumes: [{name: audit, hostPath: /var/audit, mountPath: /audit, readOnly: true, pathType: Directory}]
  controllerManager: {extraArgs: [{name: profiling, value: "false"}]}
  etcd: {local: {imageTag: 3.5.16-0, dataDir: /data, peerCertSANs: [peer.example], serverCertSANs: [etcd.example]}}
  dns: {imageTag: v1.12.1}
  certificatesDir: /pki/
  imageRepository: mirror.example
  certificateValidityPeriodDays: 30
  caCertificateValidityPeriodDays: 365
  encryptionAlgorithm: ECDSA-P256
initConfiguration:
  bootstrapTokens: [{token: aaaaaa.0123456789abcdef, ttlSeconds: 90, usages: [signing, authentication]}]
  nodeRegistration:
    name: "{{ ds.meta_data.name }}"
    taints: []
    imagePullSerial: false
    kubeletExtraArgs: [{name: node-labels, value: "uuid={{ ds.meta_data.uuid }}"}]
  skipPhases: [addon/kube-proxy]
  patches: {directory: /patches}
  timeouts: {controlPlaneComponentHealthCheckSeconds: 300, etcdAPICallSeconds: 5, kubernetesAPICallSeconds: 6}
joinConfiguration:
  discovery: {bootstrapToken: {token: bbbbbb.0123456789abcdef}}
  nodeRegistration: {name: "{{ ds.meta_data.name }}", ignorePreflightErrors: [Swap], imagePullPolicy: Never}
  timeouts: {tlsBootstrapSeconds: 60, discoverySeconds: 61, kubeletHealthCheckSeconds: 62}
files:
  - {path: /plain, content: "no line break", owner: "a:b", permissions: "0640", append: true}
  - {path: /encoded, content: aGk=, encoding: base64}
  - {path: /text, contentFrom: {secret: {name: extra, key: text}}}
  - {path: /binary, contentFrom: {secret: {name: extra, key: binary}}}
  - {path: /zipped, contentFrom: {secret: {name: extra, key: binary}}, encoding: gzip}
  - {path: /version, content: "{{ .controlPlane.version }}", contentFormat: Template}
users:
  - {name: a, passwdFrom: {secret: {name: extra, key: text}}, lockPassword: false, sudo: "false", homeDir: /a}
  - {name: b, gecos: "B: #1", groups: "x, y", primaryGroup: z, shell: /bin/sh, inactive: true, sshAuthorizedKeys: [k]}
ntp: {enabled: true, servers: [time.example]}
diskSetup:
  partitions:
    - {device: /dev/sdb, layout: true, overwrite: false, tableType: gpt}
    - {device: /dev/sdc, diskLayout: [{percentage: 40, partitionType: NTFS}, {percentage: 60}]}
  filesystems: [{device: /dev/sdb, filesystem: ext4, label: data, partition: "1", replaceFS: ntfs, extraOpts: [-F]}]
mounts: [[LABEL=data, /data]]
bootCommands: [boot]
preKubeadmCommands: ["before: it"]
postKubeadmCommands: [after]
verbosity: 5
