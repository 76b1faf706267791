//! `kubeadm init`.

use anyhow::{Result, ensure};
use refit_planner::model::etcd::Etcd;
use serde_json::json;

use super::config::{Config, is_real_flag};
use super::{INIT_CONFIG, Kubeadm, addons};
use crate::sim::cluster::Cluster;
use crate::sim::store::{CONFIG_MAP, Fields, NAMESPACE, ROLE_BINDING, SYSTEM};

impl Kubeadm<'_> {
    pub(super) async fn init(&self) -> Result<()> {
        let mut settings =
            Config::find(self.files.read(INIT_CONFIG)?, "ClusterConfiguration", &self.boot.version)?;
        let (endpoint, vip) = (settings["controlPlaneEndpoint"].text(), self.boot.site.vip);
        ensure!(endpoint == vip.to_string(), "nothing answers at {endpoint:?}: the VIP is {vip}");
        let mut prepared = self.prepare(&settings, &self.config["localAPIEndpoint"])?;

        let cluster = Cluster::new(prepared.ca_hash.clone());
        self.boot.site.found(&cluster)?;
        if let Some(local) = prepared.etcd.take() {
            let etcd = Etcd::found(&self.node, &local.peer_url);
            let id = etcd.members()[0].id;
            cluster.write(|state| state.etcd = Some(etcd));
            self.start_etcd(&cluster, local, id)?;
            settings.0["etcd"]["local"]["dataDir"] = "/var/lib/etcd".into();
        }
        cluster.write(|state| {
            for name in ["default", SYSTEM, "kube-public"] {
                state.store.put(NAMESPACE, json!({"metadata": {"name": name}}));
            }
        });
        self.start_components(&cluster, prepared)?;
        self.register(&cluster, true).await?;
        for component in ["controllerManager", "scheduler"] {
            let arguments = settings.arguments(&settings[component]["extraArgs"])?;
            ensure!(
                arguments.iter().all(|(flag, _)| is_real_flag(flag)),
                "wait-control-plane: {component} is not healthy"
            );
        }

        // kubeadm uploads the configuration with its defaults filled in.
        settings.0["imageRepository"] = settings.repository(&json!(null)).into();
        settings.0["certificatesDir"] = "/etc/kubernetes/pki".into();
        let uploaded = json!({
            "metadata": {"namespace": SYSTEM, "name": "kubeadm-config"},
            "data": {"ClusterConfiguration": serde_saphyr::to_string(&settings.0)?},
        });
        let rbac = "rbac.authorization.k8s.io";
        let admins = json!({
            "metadata": {"name": "kubeadm:cluster-admins"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"apiGroup": rbac, "kind": "Group", "name": "kubeadm:cluster-admins"}],
        });
        self.write(&cluster, |state| {
            state.store.put(CONFIG_MAP, uploaded);
            state.store.put(ROLE_BINDING, admins);
            addons::install(&mut state.store, &settings, self.config["skipPhases"].items())
        })?;
        self.mark_control_plane(&cluster)
    }
}
