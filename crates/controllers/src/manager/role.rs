//! The jobs that a manager can take on.

/// One of upstream's controller managers, as refit replaces it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Core,
    Bootstrap,
    ControlPlane,
    Infrastructure,
}

impl Role {
    /// The Lease of the upstream controller that this role replaces, so that the two cannot act at once.
    pub(crate) fn lease_name(self) -> &'static str {
        match self {
            Self::Core => "controller-leader-election-capi",
            Self::Bootstrap => "kubeadm-bootstrap-manager-leader-election-capi",
            Self::ControlPlane => "kubeadm-control-plane-manager-leader-election-capi",
            Self::Infrastructure => "controller-leader-election-capm3",
        }
    }

    /// Where clusterctl installs that controller.
    pub(crate) fn lease_namespace(self) -> &'static str {
        match self {
            Self::Core => "capi-system",
            Self::Bootstrap => "capi-kubeadm-bootstrap-system",
            Self::ControlPlane => "capi-kubeadm-control-plane-system",
            Self::Infrastructure => "capm3-system",
        }
    }
}
