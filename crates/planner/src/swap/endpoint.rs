//! The new cluster's own address. The old one's is written into files and commands, and a second control
//! plane that ran those would take the VIP away from the first.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;

use refit_api::cluster::Cluster;
use refit_api::control_plane::KubeadmControlPlane;
use serde_json::Value;

use super::holdings::{Item, decoded, each, text};
use super::{Record, Rewrite, State};
use crate::inventory::{is, title};
use crate::{Blocker, Code, Findings, words};

/// What holds a VIP, as a configuration names it.
const KEEPERS: [&str; 4] = ["keepalived", "kube-vip", "refit-agent-vip", "refit-agent vip"];
/// What a VRRP router ID follows: in keepalived.conf, and for `refit-agent keepalived-conf`.
const ROUTER_ID: [&str; 2] = ["virtual_router_id", "--router-id"];

/// The operator's own, and then those of the endpoint.
fn rewrites(record: &Record, old: &Cluster) -> Vec<Rewrite> {
    let (from, to) = (&old.spec.control_plane_endpoint, &record.endpoint);
    let pairs = [from.authority().zip(to.authority()), from.host.clone().zip(to.host.clone())];
    let own = pairs.into_iter().flatten().map(|(old, new)| Rewrite { old, new });
    record.rewrites.iter().cloned().chain(own).filter(|it| !it.old.is_empty() && it.old != it.new).collect()
}

/// Gives every text in a kubeadm configuration the new cluster's address and router ID.
pub(super) fn rewrite(record: &Record, old: &Cluster, config: &mut Value) {
    fn walk(value: &mut Value, edit: &impl Fn(&str) -> String) {
        match value {
            Value::String(text) => *text = edit(text),
            Value::Array(list) => list.iter_mut().for_each(|value| walk(value, edit)),
            Value::Object(map) => map.values_mut().for_each(|value| walk(value, edit)),
            _ => {}
        }
    }
    let rewrites = rewrites(record, old);
    let is_named =
        old.spec.control_plane_endpoint.host.as_deref().is_some_and(|host| host.parse::<IpAddr>().is_err());
    walk(config, &|original| {
        let mut text = original.to_owned();
        // All are found in the original, so that none is applied to what another has written.
        let mut places = Vec::<(Range<usize>, &str)>::new();
        for Rewrite { old, new } in &rewrites {
            for place in occurrences(original, old).into_iter().map(|start| start..start + old.len()) {
                let is_anothers = is_named
                    && record.rewrites.iter().all(|asked| asked.old != *old)
                    && is_in_longer_name(original, &place);
                if !is_anothers
                    && places.iter().all(|(taken, _)| taken.end <= place.start || place.end <= taken.start)
                {
                    places.push((place, new));
                }
            }
        }
        places.sort_by_key(|(place, _)| place.start);
        places.into_iter().rev().for_each(|(place, new)| text.replace_range(place, new));
        for (start, length) in router_ids(&text).into_iter().rev() {
            if let Some(id) = record.router_id {
                text.replace_range(start..start + length, &id.to_string());
            }
        }
        text
    });
}

/// Where the word stands by itself, so that `10.0.0.2` is not found in `10.0.0.20`.
fn occurrences(text: &str, word: &str) -> Vec<usize> {
    let is_ipv6 = word.parse::<std::net::Ipv6Addr>().is_ok();
    let runs_on = |edge: Option<char>, beside: Option<char>| {
        [edge, beside].iter().all(|it| it.is_some_and(|it| it.is_alphanumeric() || (is_ipv6 && it == ':')))
    };
    let whole = |start: &usize| {
        !runs_on(word.chars().next(), text[..*start].chars().next_back())
            && !runs_on(word.chars().next_back(), text[start + word.len()..].chars().next())
    };
    text.match_indices(word).map(|(start, _)| start).filter(whole).collect()
}

/// As `api.example` is in `other-api.example` and in `api.example.org`, which are other hosts.
fn is_in_longer_name(text: &str, place: &Range<usize>) -> bool {
    fn goes_on(mut letters: impl Iterator<Item = char>) -> bool {
        matches!(letters.next(), Some('-' | '.')) && letters.next().is_some_and(char::is_alphanumeric)
    }
    goes_on(text[..place.start].chars().rev()) || goes_on(text[place.end..].chars())
}

/// The start and length of each, in order.
fn router_ids(text: &str) -> BTreeSet<(usize, usize)> {
    let ends = ROUTER_ID.iter().flat_map(|key| text.match_indices(key).map(|(start, key)| start + key.len()));
    let numbers = ends.map(|end| text[end..].trim_start_matches([' ', '\t', '=', '"', '\'']));
    let found =
        numbers.map(|rest| (text.len() - rest.len(), rest.bytes().take_while(u8::is_ascii_digit).count()));
    found.filter(|(_, length)| *length > 0).collect()
}

/// Every text of a value, a line each.
fn texts(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text}\n"),
        Value::Array(list) => list.iter().map(texts).collect(),
        Value::Object(map) => map.values().map(texts).collect(),
        _ => String::new(),
    }
}

/// Whether any text of an object has a cluster's endpoint as a whole word.
pub(super) fn is_named_in(object: &Item, cluster: &Cluster) -> bool {
    let hidden = object["data"].as_object().filter(|_| object.kind() == ("", "Secret"));
    let mut all =
        hidden.into_iter().flat_map(|data| data.values()).filter_map(decoded).chain([texts(object)]);
    let host = cluster.spec.control_plane_endpoint.host.as_deref().filter(|host| !host.is_empty());
    host.is_some_and(|host| all.any(|text| !occurrences(&text, host).is_empty()))
}

fn ids_in(config: &Value) -> BTreeSet<u8> {
    let text = texts(config);
    router_ids(&text)
        .into_iter()
        .filter_map(|(start, length)| text[start..start + length].parse().ok())
        .collect()
}

/// Whether the two clusters would be told apart on the network. `config` is the old control plane's.
pub(super) fn check(state: &State, object: &str, config: &Value, findings: &mut Findings) {
    let (record, old) = (&state.record, &*state.old.inventory.cluster);
    findings.blockers.extend(taken(state));
    // Not the certificates' names, where the endpoint may stand though the VIP is in the image.
    let scripts: String = ["files", "bootCommands", "preKubeadmCommands", "postKubeadmCommands", "ignition"]
        .map(|it| texts(&config[it]))
        .concat();
    let mut shared = |message: String, remedy: &str| {
        findings.blockers.push(Blocker::new(Code::EndpointShared, object, message, remedy));
    };
    let is_rewritten =
        |it: &Rewrite| it.old.parse::<IpAddr>().is_ok() && !occurrences(&scripts, &it.old).is_empty();
    let keeper = KEEPERS.into_iter().find(|keeper| scripts.contains(keeper));
    let ids = ids_in(config);
    if let Some(keeper) = keeper.filter(|_| !rewrites(record, old).iter().any(is_rewritten)) {
        let message = format!(
            "it runs {keeper}, and no address in its files or commands would change, so both clusters could claim one VIP"
        );
        shared(
            message,
            "name the VIP and the new one with --rewrite OLD=NEW, or see that the new image holds the new one",
        );
    } else if scripts.contains("keepalived") && ids.is_empty() {
        shared(
            "it runs keepalived, and refit finds no router ID to change".into(),
            "give the new cluster another with --rewrite",
        );
    }
    let is_opaque = |file: &&Value| file["contentFrom"].is_object() || !text(&file["encoding"]).is_empty();
    let opaque = Vec::from_iter(each(&config["files"]).filter(is_opaque).map(|file| text(&file["path"])));
    for path in
        opaque.iter().filter(|path| KEEPERS.iter().chain(&["refit-agent"]).any(|it| path.contains(it)))
    {
        shared(
            format!(
                "its file {path} is encoded or comes from a Secret, so refit cannot change the VIP in it"
            ),
            "write it as plain content",
        );
    }
    if (scripts.contains("unicast_peer") || scripts.contains("--peers")) && record.rewrites.is_empty() {
        shared(
            "its VRRP peers are the old control plane's hosts".into(),
            "name the new ones with --rewrite OLD=NEW",
        );
    }
    findings.blockers.extend(router(state, object, &ids));

    let mut warn = |code, message: String, remedy: &str| {
        findings.warnings.push(Blocker::new(code, object, message, remedy))
    };
    if keeper.is_none() {
        let message = format!(
            "nothing in it holds a VIP, so {} is taken to be a load balancer's",
            record.endpoint.authority().unwrap_or_default()
        );
        warn(Code::NotChecked, message, "have that lead to the new control plane's hosts");
    }
    if !opaque.is_empty() {
        let message = format!(
            "the new cluster gets {} unchanged, as refit does not look into encoded files and Secrets",
            words::list(&opaque)
        );
        warn(
            Code::NotChecked,
            message,
            "see that they suit it, and that no such Secret is deleted with the old Cluster",
        );
    }
}

/// Warns of each rewrite that changes nothing, and of the old version where none changes that.
pub(super) fn check_rewrites(record: &Record, object: &str, configs: &Value, version: &str) -> Vec<Blocker> {
    let text = texts(configs);
    let idle = record.rewrites.iter().filter(|it| occurrences(&text, &it.old).is_empty()).map(|it| {
        let message =
            format!("no kubeadm configuration of it has {:?} as a whole word", words::quote(&it.old));
        Blocker::new(Code::EditNotCarried, object, message, "correct that --rewrite")
    });
    let number = version.trim_start_matches('v');
    let is_stale = text.contains(number)
        && version != record.version
        && record.rewrites.iter().all(|it| !it.old.contains(number));
    let stale = is_stale.then(|| {
        let remedy = format!("if the new cluster should not, pass --rewrite {version}={}", record.version);
        Blocker::new(
            Code::EditNotCarried,
            object,
            format!("its kubeadm configuration names {number}"),
            remedy,
        )
    });
    idle.chain(stale).collect()
}

fn router(state: &State, object: &str, ids: &BTreeSet<u8>) -> Option<Blocker> {
    let planes = state.management.all().filter(|it| is::<KubeadmControlPlane>(it));
    let user =
        |id: u8| planes.into_iter().find(|plane| ids_in(&plane["spec"]["kubeadmConfigSpec"]).contains(&id));
    let message = match (ids.len(), state.record.router_id) {
        (0, _) => return None,
        (1, None) => format!(
            "it has the VRRP router ID {}, and two clusters on one network cannot share one",
            words::list(ids)
        ),
        (1, Some(id)) => {
            format!("the VRRP router ID {id} is that of KubeadmControlPlane/{}", user(id)?.key.name)
        }
        (_, None) if state.record.accepts(Code::EndpointShared) => return None,
        _ => {
            let message = format!("it has several VRRP router IDs: {}", words::list(ids));
            let remedy =
                "change each with --rewrite in place of --router-id, and pass --acknowledge EndpointShared";
            return Some(Blocker::new(Code::InvalidSpec, object, message, remedy));
        }
    };
    Some(Blocker::new(
        Code::InvalidSpec,
        object,
        message,
        "pass --router-id with one that nothing on that network uses",
    ))
}

/// Something else that has the new endpoint, or may be given its address.
fn taken(state: &State) -> Option<Blocker> {
    let endpoint = &state.record.endpoint;
    let clusters = state.management.typed::<Cluster>(("cluster.x-k8s.io", "Cluster"));
    let user = clusters.iter().find(|it| it.spec.control_plane_endpoint == *endpoint);
    let user = user.map(|cluster| (title(cluster), "it has the endpoint that the new cluster is to have"));
    let (object, message) = user.or_else(|| {
        let address: IpAddr = endpoint.host.as_ref()?.parse().ok()?;
        let pool = state.old.inventory.address_pools.values().find(|pool| {
            pool.spec.range_of(address).is_some()
                && !pool.spec.pre_allocations.values().any(|kept| kept.parse() == Ok(address))
        })?;
        Some((title(&**pool), "it may give a host the address that the new cluster's endpoint is to have"))
    })?;
    Some(Blocker::new(Code::InvalidSpec, object, message, "choose another --endpoint"))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::config;

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn an_address_and_a_router_id_are_found_only_where_they_stand_whole(
            (address, longer) in prop::sample::select(vec![
                ("10.0.0.2", "10.0.0.20"),
                ("10.0.0.2", "110.0.0.2"),
                ("fd00::2", "fd00::2:1"),
                ("api.example", "éapi.example"),
            ]),
            parts in prop::collection::vec((0..3_usize, "[ \n/=\"…]"), 0..8),
        ) {
            let (mut text, mut addresses) = (String::new(), Vec::<usize>::new());
            let mut ids = BTreeSet::<(usize, usize)>::new();
            for (sort, gap) in parts {
                let word = [address, longer, "--router-id='51"][sort];
                addresses.extend((sort == 0).then_some(text.len()));
                text.push_str(word);
                ids.extend((sort == 2).then(|| (text.len() - 2, 2_usize)));
                text.push_str(&gap);
            }
            assert_eq!(occurrences(&text, address), addresses);
            assert_eq!(router_ids(&text), ids);
        }
    }
}
