//! Clusters to start from.

use k8s_openapi::jiff::Timestamp;
use refit_api::Version;
use refit_api::cluster::DeletionOrder;
use refit_planner::deployment::Strategy;
use refit_planner::model::{self, Run};
use refit_planner::model::{ControlPlane, Pool, Server, Spec, Stage, Template, World, Write};
use refit_planner::{Code, Replica};
use serde_json::{Value, json};

pub fn template() -> Template {
    Template { version: Version::new(1, 33, 0), image: "old".into(), broken: false }
}

pub fn spec(replicas: usize, max_surge: usize) -> Spec {
    let template = template();
    let control_plane =
        ControlPlane { replicas, max_surge, template, failure_domains: Vec::new(), external_etcd: false };
    Spec { control_plane, pools: Default::default() }
}

pub fn pool(replicas: usize, strategy: Strategy) -> Pool {
    Pool { replicas, strategy, order: DeletionOrder::Random, max_in_flight: None, template: template() }
}

/// A cluster that has reached this spec, and has `spares` free hosts.
pub fn settled(spec: Spec, spares: usize) -> World {
    let workers: usize = spec.pools.values().map(|pool| pool.replicas).sum();
    let hosts = spec.control_plane.replicas + workers + spares;
    finish(World::new(spec, hosts)).end
}

/// The forecast of a rollout that must end well.
#[track_caller]
pub fn finish(world: World) -> Run {
    let forecast = model::run(world);
    assert_eq!(forecast.blocker, None, "after {:?}", forecast.steps);
    assert_eq!(crate::safety::reached_its_spec(&forecast.end), Ok(()));
    forecast
}

/// The forecast of a rollout that must stop, and what an operator reads then.
#[track_caller]
pub fn stall(world: World, code: Code) -> (Run, String) {
    let forecast = model::run(world);
    let blocker = forecast.blocker.clone().expect("the rollout should wait");
    assert_eq!(blocker.code, code, "{blocker}");
    (forecast, blocker.to_string())
}

/// Every world on the forecast's way, the given one first.
pub fn moments(world: World) -> impl Iterator<Item = World> {
    std::iter::successors(Some(world), |world| {
        let mut next = world.clone();
        next.apply(&world.actions().next()?);
        Some(next)
    })
}

/// The world when the newest control-plane host has just got this far, and that host.
pub fn when_joiner_is(stage: Stage, world: World) -> (World, String) {
    let there = |world: World| {
        let at_stage = |server: &Server| server.system.as_ref().is_some_and(|system| system.stage == stage);
        let host = world.servers.iter().find(|(_, server)| at_stage(server))?.0.clone();
        Some((world, host))
    };
    moments(world).find_map(there).expect("a host should get that far")
}

/// `+` for each Machine created and `-` for each deleted, in order.
pub fn rhythm(forecast: &Run) -> String {
    let sign = |write: &Write| match write {
        Write::CreateMachine { .. } => Some('+'),
        Write::DeleteMachine { .. } => Some('-'),
        _ => None,
    };
    forecast.steps.iter().filter_map(sign).collect()
}

pub fn deleted(forecast: &Run) -> Vec<&str> {
    let names = forecast.steps.iter().filter_map(|write| match write {
        Write::DeleteMachine { machine } => Some(machine.as_str()),
        _ => None,
    });
    names.collect()
}

/// An available Machine, created at this second.
pub fn replica(name: &str, created: i64) -> Replica {
    Replica { name: name.into(), created: at(created), available: true, ..Default::default() }
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The default object, with these fields merged in.
pub fn patched<K: Default + serde::Serialize + serde::de::DeserializeOwned>(fields: Value) -> K {
    fn merge(into: &mut Value, from: Value) {
        match from {
            Value::Object(fields) if into.is_object() => {
                fields.into_iter().for_each(|(key, value)| merge(&mut into[key], value))
            }
            other => *into = other,
        }
    }
    let mut object = json!(K::default());
    merge(&mut object, fields);
    serde_json::from_value(object).unwrap()
}

pub fn condition(type_: &str, status: &str, since: i64) -> Value {
    json!({"type": type_, "status": status, "reason": "", "message": "", "lastTransitionTime": at(since)})
}
