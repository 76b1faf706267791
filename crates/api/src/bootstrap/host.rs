//! What is set up on a host besides Kubernetes.

use macro_rules_attribute::apply;

use crate::schema::is_default;

#[apply(choice!)]
#[derive(Default)]
pub enum Format {
    #[default]
    #[serde(rename = "cloud-config")]
    CloudConfig,
    #[serde(rename = "ignition")]
    Ignition,
}

/// A file to write before kubeadm runs.
#[apply(schema!)]
pub struct File {
    pub path: String,
    /// As in `root:root`.
    pub owner: Option<String>,
    /// In octal, as in `0640`.
    pub permissions: Option<String>,
    /// How the content is encoded. The host decodes it.
    pub encoding: Option<Encoding>,
    pub append: Option<bool>,
    pub content: Option<String>,
    pub content_from: Option<SecretSource>,
    /// `Template` if the content is a Go template, to be expanded before it goes to the host.
    pub content_format: Option<ContentFormat>,
}

#[apply(choice!)]
pub enum Encoding {
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gzip")]
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

#[apply(choice!)]
pub enum ContentFormat {
    Raw,
    Template,
}

#[apply(schema!)]
pub struct SecretSource {
    pub secret: SecretKey,
}

/// One key of a Secret in the same namespace.
#[apply(schema!)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

#[apply(schema!)]
pub struct User {
    pub name: String,
    pub gecos: Option<String>,
    /// Further groups, comma-separated.
    pub groups: Option<String>,
    pub home_dir: Option<String>,
    pub inactive: Option<bool>,
    pub shell: Option<String>,
    /// A password's hash.
    pub passwd: Option<String>,
    pub passwd_from: Option<SecretSource>,
    pub primary_group: Option<String>,
    pub lock_password: Option<bool>,
    /// A sudoers rule.
    pub sudo: Option<String>,
    pub ssh_authorized_keys: Vec<String>,
}

#[apply(schema!)]
pub struct Ntp {
    pub servers: Vec<String>,
    pub enabled: Option<bool>,
}

#[apply(schema!)]
pub struct DiskSetup {
    pub partitions: Vec<PartitionTable>,
    pub filesystems: Vec<Filesystem>,
}

#[apply(schema!)]
pub struct PartitionTable {
    pub device: String,
    /// Whether to make one partition of the whole device.
    pub layout: Option<bool>,
    /// The partitions to make, in place of `layout`.
    pub disk_layout: Vec<Partition>,
    pub overwrite: Option<bool>,
    pub table_type: Option<TableType>,
}

#[apply(schema!)]
pub struct Partition {
    pub percentage: i32,
    pub partition_type: Option<String>,
}

#[apply(choice!)]
pub enum TableType {
    #[serde(rename = "mbr")]
    Mbr,
    #[serde(rename = "gpt")]
    Gpt,
}

#[apply(schema!)]
pub struct Filesystem {
    pub device: String,
    pub filesystem: String,
    pub label: Option<String>,
    /// A partition's number, or `auto`, `any` or `none`.
    pub partition: Option<String>,
    pub overwrite: Option<bool>,
    #[serde(rename = "replaceFS")]
    pub replace_fs: Option<String>,
    pub extra_opts: Vec<String>,
}

#[apply(schema!)]
pub struct Ignition {
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_linux_config: ContainerLinuxConfig,
}

#[apply(schema!)]
pub struct ContainerLinuxConfig {
    pub additional_config: Option<String>,
    pub strict: Option<bool>,
}
