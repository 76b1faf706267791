use std::net::IpAddr;

use kube::ResourceExt;

use super::{Admit, Verdict};
use crate::cluster::Cluster;
use crate::control_plane::KubeadmControlPlane;
use crate::metal3::Metal3Cluster;

impl Admit for Cluster {
    fn check(&self, verdict: &mut Verdict) {
        let (spec, network) = (&self.spec, &self.spec.cluster_network);
        verdict.label_value("metadata.name", &self.name_any());
        verdict.port("spec.controlPlaneEndpoint.port", spec.control_plane_endpoint.port);
        verdict.port("spec.clusterNetwork.apiServerPort", network.api_server_port);
        if let Some(reference) = &spec.control_plane_ref {
            verdict.reference::<KubeadmControlPlane>("spec.controlPlaneRef", reference);
        }
        if let Some(reference) = &spec.infrastructure_ref {
            verdict.reference::<Metal3Cluster>("spec.infrastructureRef", reference);
        }
        for (name, ranges) in [("pods", &network.pods), ("services", &network.services)] {
            for block in ranges.iter().flat_map(|ranges| &ranges.cidr_blocks).filter(|block| !is_cidr(block))
            {
                verdict.refuse(
                    format!("spec.clusterNetwork.{name}.cidrBlocks"),
                    format!("{block:?} is not a CIDR block"),
                    "write an address and a prefix length, as in 10.96.0.0/12",
                );
            }
        }
    }

    fn check_change(&self, old: &Self, verdict: &mut Verdict) {
        if !old.control_plane_initialized() {
            return;
        }
        let (old, new) = (&old.spec, &self.spec);
        for (field, before, after) in [
            ("spec.controlPlaneRef", &old.control_plane_ref, &new.control_plane_ref),
            ("spec.infrastructureRef", &old.infrastructure_ref, &new.infrastructure_ref),
        ] {
            if before.is_some() {
                verdict.fixed(field, before, after, "the running cluster was built by what it names");
            }
        }
        let endpoint_changed = old.control_plane_endpoint.authority().is_some()
            && old.control_plane_endpoint != new.control_plane_endpoint;
        for (field, changed) in [
            ("spec.controlPlaneEndpoint", endpoint_changed),
            ("spec.clusterNetwork", old.cluster_network != new.cluster_network),
        ] {
            if changed {
                let remedy = "make the same change in the cluster by hand, or put the old value back";
                verdict.warn(field, "the running cluster keeps the value that it was built with", remedy);
            }
        }
    }
}

fn is_cidr(text: &str) -> bool {
    text.split_once('/').is_some_and(|(address, length)| match (address.parse(), length.parse::<u8>()) {
        (Ok(IpAddr::V4(_)), Ok(length)) => length <= 32,
        (Ok(IpAddr::V6(_)), Ok(length)) => length <= 128,
        _ => false,
    })
}
