//! One etcd member's gRPC interface, over the planner's model of etcd.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use prost::Message;
use refit_planner::model::etcd::{Etcd, Refusal};
use refit_workload::etcd::proto::{self, Empty};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::sim::cluster::{Cluster, Member};
use crate::sim::store::KINDS;

#[derive(Clone)]
struct Server {
    cluster: Arc<Cluster>,
    member: Member,
}

pub fn router(cluster: Arc<Cluster>, member: Member) -> Router {
    Router::new()
        .route(proto::STATUS, unary(Server::status))
        .route(proto::MEMBER_LIST, unary(Server::list))
        .route(proto::MEMBER_ADD, unary(Server::add))
        .route(proto::MEMBER_REMOVE, unary(Server::remove))
        .route(proto::MOVE_LEADER, unary(Server::move_leader))
        .route(proto::SNAPSHOT, post(snapshot))
        .with_state(Server { cluster, member })
}

fn unary<Q, A>(method: fn(&Server, Q) -> Result<A, Status>) -> MethodRouter<Server>
where
    Q: Message + Default + 'static,
    A: Message + 'static,
{
    post(async move |State(server): State<Server>, request: Request| {
        let answer = tower::service_fn(move |request: tonic::Request<Q>| {
            std::future::ready(method(&server, request.into_inner()).map(tonic::Response::new))
        });
        Grpc::new(ProstCodec::default()).unary(answer, request).await
    })
}

async fn snapshot(State(server): State<Server>, request: Request) -> impl IntoResponse {
    let answer = tower::service_fn(move |_: tonic::Request<Empty>| {
        let pieces = server
            .database()
            .map(|pieces| pieces.into_iter().map(|blob| Ok(proto::SnapshotResponse { blob })));
        std::future::ready(pieces.map(|pieces| tonic::Response::new(futures::stream::iter(pieces))))
    });
    Grpc::new(ProstCodec::default()).server_streaming(answer, request).await
}

/// Real ids use all 64 bits, where the model counts from one. The mapping is its own inverse.
fn wire_id(id: u64) -> u64 {
    id ^ 0x9e37_79b9_7f4a_7c00
}

fn refuse(refusal: Refusal) -> Status {
    let message = refusal.to_string();
    match refusal {
        Refusal::NotFound => Status::not_found(message),
        Refusal::NoLeader | Refusal::Unhealthy => Status::unavailable(message),
        _ => Status::failed_precondition(message),
    }
}

impl Server {
    fn status(&self, _: Empty) -> Result<proto::StatusResponse, Status> {
        self.cluster.read(|state| {
            let etcd = state.etcd.as_ref().filter(|etcd| etcd.member(self.member.id).is_some());
            let leader = etcd.ok_or_else(|| Status::unavailable("etcdserver: server stopped"))?.leader();
            let id = wire_id(self.member.id);
            let alarms = state.etcd_alarm.iter().map(|alarm| format!("memberID:{id} alarm:{alarm} "));
            Ok(proto::StatusResponse {
                header: Some(proto::ResponseHeader {
                    member_id: id,
                    revision: state.store.revision().cast_signed(),
                }),
                version: self.member.version.clone(),
                leader: leader.map_or(0, wire_id),
                errors: leader
                    .is_none()
                    .then(|| Refusal::NoLeader.to_string())
                    .into_iter()
                    .chain(alarms)
                    .collect(),
            })
        })
    }

    /// The objects as JSON, in whole pages as a real database is, and then their SHA-256. No etcd could restore it.
    fn database(&self) -> Result<Vec<Vec<u8>>, Status> {
        const PAGE: usize = 4096;
        self.cluster.read(|state| {
            self.admit(state.etcd.as_ref())?;
            let objects = KINDS.iter().flat_map(|kind| state.store.list(kind));
            let mut file = objects.map(|object| format!("{object}\n")).collect::<String>().into_bytes();
            file.resize(file.len().next_multiple_of(PAGE), 0);
            let hash = digest(&SHA256, &file);
            Ok(file.chunks(8 * PAGE).chain([hash.as_ref()]).map(Vec::from).collect())
        })
    }

    fn list(&self, request: proto::MemberListRequest) -> Result<proto::MemberListResponse, Status> {
        self.cluster.read(|state| {
            self.admit(state.etcd.as_ref())?;
            let etcd = state.etcd.iter().find(|etcd| !request.linearizable || etcd.leader().is_some());
            let members = etcd.ok_or_else(|| refuse(Refusal::NoLeader))?.members().iter();
            let members = members.map(|member| proto::Member {
                id: wire_id(member.id),
                name: member.name.clone().unwrap_or_default(),
                peer_urls: vec![member.peer_url.clone()],
                is_learner: member.learner,
            });
            Ok(proto::MemberListResponse { members: members.collect() })
        })
    }

    fn add(&self, request: proto::MemberAddRequest) -> Result<Empty, Status> {
        match request.peer_urls.as_slice() {
            [url] if request.is_learner => {
                self.change(|etcd| etcd.add_learner(url).map(drop).map_err(refuse))
            }
            _ => Err(Status::unimplemented("only a learner with one peer URL is simulated")),
        }
    }

    fn remove(&self, request: proto::MemberRemoveRequest) -> Result<Empty, Status> {
        self.change(|etcd| etcd.remove(wire_id(request.id)).map_err(refuse))
    }

    fn move_leader(&self, request: proto::MoveLeaderRequest) -> Result<Empty, Status> {
        self.change(|etcd| match etcd.leader() == Some(self.member.id) {
            true => etcd.move_leader(wire_id(request.target_id)).map_err(refuse),
            false => Err(Status::failed_precondition("etcdserver: not leader")),
        })
    }

    fn change(&self, change: impl FnOnce(&mut Etcd) -> Result<(), Status>) -> Result<Empty, Status> {
        self.cluster.write(|state| {
            state.writes += 1;
            self.admit(state.etcd.as_ref())?;
            state.etcd.as_mut().map(change).transpose()?;
            Ok(Empty {})
        })
    }

    /// Only a voter answers anything but Status.
    fn admit(&self, etcd: Option<&Etcd>) -> Result<(), Status> {
        match etcd.and_then(|etcd| etcd.member(self.member.id)) {
            None => Err(Status::unavailable("etcdserver: server stopped")),
            Some(own) if own.learner => Err(Status::unavailable("etcdserver: rpc not supported for learner")),
            Some(_) => Ok(()),
        }
    }
}
