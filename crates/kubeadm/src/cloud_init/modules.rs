//! The spec's files, users and disks, as cloud-init's modules take them. Unset fields are null.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_api::bootstrap::{ContentFormat, Encoding, File, Filesystem, Partition, PartitionTable, User};
use serde_json::{Value, json};

use super::{Error, Input, go_template};

pub fn file(file: &File, input: &Input<'_>) -> Result<Value, Error> {
    let bytes = match &file.content_from {
        Some(source) => input.secret(source)?,
        None => file.content.as_deref().unwrap_or_default().as_bytes(),
    };
    let is_template = file.content_format == Some(ContentFormat::Template);
    let refuse = |line| Error::Template { path: file.path.clone(), line };
    // User data is text, so bytes that are not travel in base64.
    let (content, encoding) = match (str::from_utf8(bytes), file.encoding) {
        (Ok(text), encoding) if is_template => {
            (go_template::expand(text, input.control_plane_version).map_err(refuse)?, encoding)
        }
        (Err(_), _) if is_template => return Err(refuse(1)),
        (_, Some(Encoding::Gzip)) => (BASE64_STANDARD.encode(bytes), Some(Encoding::GzipBase64)),
        (Ok(text), encoding) => (text.into(), encoding),
        (Err(_), None) => (BASE64_STANDARD.encode(bytes), Some(Encoding::Base64)),
        (Err(_), Some(_)) => return Err(Error::NotBase64 { path: file.path.clone() }),
    };
    Ok(json!({
        "path": file.path,
        "owner": file.owner,
        "permissions": file.permissions,
        "append": file.append,
        "encoding": encoding,
        "content": content,
    }))
}

pub fn user(user: &User, input: &Input<'_>) -> Result<Value, Error> {
    let passwd = match &user.passwd_from {
        // A hash that was piped into a Secret ends with a line break.
        Some(source) => Some(String::from_utf8_lossy(input.secret(source)?).trim().into()),
        None => user.passwd.clone(),
    };
    Ok(json!({
        "name": user.name,
        "passwd": passwd,
        "gecos": user.gecos,
        "groups": user.groups,
        "homedir": user.home_dir,
        "inactive": user.inactive,
        "lock_passwd": user.lock_password,
        "shell": user.shell,
        "primary_group": user.primary_group,
        // Manifests spell cloud-init's `sudo: false` so. As a rule it would break sudoers.
        "sudo": user.sudo.as_ref().filter(|rule| !rule.eq_ignore_ascii_case("false")),
        "ssh_authorized_keys": list(&user.ssh_authorized_keys),
    }))
}

pub fn disk_setup(tables: &[PartitionTable]) -> Value {
    let entry = |table: &PartitionTable| {
        let partitions: Vec<_> = table.disk_layout.iter().map(partition).collect();
        let layout = if partitions.is_empty() { json!(table.layout) } else { json!(partitions) };
        let fields =
            json!({ "table_type": table.table_type, "layout": layout, "overwrite": table.overwrite });
        (table.device.clone(), fields)
    };
    if tables.is_empty() { Value::Null } else { tables.iter().map(entry).collect() }
}

fn partition(partition: &Partition) -> Value {
    let code = match partition.partition_type.as_deref() {
        None => return json!(partition.percentage),
        Some("Linux") => "83",
        Some("LinuxSwap") => "82",
        Some("LinuxRAID") => "fd",
        Some("LVM") => "8e",
        Some("Fat32") => "0c",
        Some("NTFS") => "07",
        Some("LinuxExtended") => "85",
        Some(guid) => guid,
    };
    json!([partition.percentage, code])
}

pub fn filesystem(filesystem: &Filesystem) -> Value {
    json!({
        "device": filesystem.device,
        "filesystem": filesystem.filesystem,
        "label": filesystem.label,
        "partition": filesystem.partition,
        "overwrite": filesystem.overwrite,
        "replace_fs": filesystem.replace_fs,
        "extra_opts": list(&filesystem.extra_opts),
    })
}

/// Null if empty: an empty list would override the image's own, such as its default user.
pub fn list<T: Clone + Into<Value>>(items: &[T]) -> Value {
    if items.is_empty() { Value::Null } else { items.into() }
}
