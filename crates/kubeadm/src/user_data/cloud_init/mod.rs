//! User data for cloud-init.
//!
//! Files and commands reach the host byte for byte, but for the Jinja that cloud-init expands in them.

mod jinja;
mod modules;
mod template;

use refit_api::bootstrap::Ntp;
use serde_json::json;

use self::modules::list;
use super::{Error, HostFile, Input, SCRIPT, SCRIPT_FOLDER, SCRIPT_TEXT, SUCCESS_FILE};

pub const INIT_CONFIG: &str = "/run/kubeadm/kubeadm.yaml";
pub const JOIN_CONFIG: &str = "/run/kubeadm/kubeadm-join-config.yaml";

pub(super) fn render(input: &Input<'_>) -> Result<String, Error> {
    let spec = input.spec;
    let config_path = if input.role.runs_init() { INIT_CONFIG } else { JOIN_CONFIG };
    let mut files = input.files(HostFile::root(config_path, "0640"), template::write)?;
    files.push(HostFile::root(SCRIPT, "0640").holding(SCRIPT_TEXT));
    files.extend(input.reporter(SCRIPT_FOLDER).into_iter().flatten());

    let kubeadm = format!("{} && echo success > {SUCCESS_FILE}", input.kubeadm(config_path));
    let commands = [&spec.pre_kubeadm_commands[..], &[kubeadm], &spec.post_kubeadm_commands].concat();
    let users = spec.users.iter().map(|user| modules::user(user, input)).collect::<Result<Vec<_>, _>>()?;
    let filesystems: Vec<_> = spec.disk_setup.filesystems.iter().map(modules::filesystem).collect();
    Ok(template::cloud_config(&json!({
        "write_files": files,
        "bootcmd": list(&spec.boot_commands),
        "runcmd": commands,
        "users": list(&users),
        "ntp": (spec.ntp != Ntp::default()).then_some(&spec.ntp),
        "disk_setup": modules::disk_setup(&spec.disk_setup.partitions),
        "fs_setup": list(&filesystems),
        "mounts": list(&spec.mounts),
    })))
}
