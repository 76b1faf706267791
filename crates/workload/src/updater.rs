//! The updater's DaemonSet.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::keys::annotation::SPEC_DIGEST;
use refit_planner::in_place::DAEMON_SET;
use serde_json::Value;

use crate::{Error, Session, call};

impl Session {
    /// Creates it, or gives it this spec unless it has been given that before.
    pub async fn deploy_updater(&self, manifest: &Value) -> Result<(), Error> {
        let (api, action) = (self.daemon_sets(), format!("deploy DaemonSet/{}", DAEMON_SET.1));
        let mut wanted: DaemonSet =
            serde_json::from_value(manifest.clone()).map_err(|error| Error::failed(&action, error))?;
        let params = PostParams::default();
        match call(&action, api.get_opt(DAEMON_SET.1)).await? {
            Some(found) if found.annotations().get(SPEC_DIGEST) == wanted.annotations().get(SPEC_DIGEST) => {
                Ok(())
            }
            Some(mut found) => {
                found.annotations_mut().append(wanted.annotations_mut());
                found.spec = wanted.spec;
                call(&action, api.replace(DAEMON_SET.1, &params, &found)).await.map(drop)
            }
            None => call(&action, api.create(&params, &wanted)).await.map(drop),
        }
    }

    pub async fn remove_updater(&self) -> Result<(), Error> {
        let (api, params) = (self.daemon_sets(), DeleteParams::background());
        match call(format!("delete DaemonSet/{}", DAEMON_SET.1), api.delete(DAEMON_SET.1, &params)).await {
            Err(error) if error.status().is_none_or(|status| status.code != 404) => Err(error),
            _ => Ok(()),
        }
    }

    fn daemon_sets(&self) -> Api<DaemonSet> {
        Api::namespaced(self.client().clone(), DAEMON_SET.0)
    }
}
