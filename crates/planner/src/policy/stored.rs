//! Reading what the issuer keeps in annotations.

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::inventory::title;
use crate::{Blocker, Code};

/// The default if the object has no such annotation.
pub(super) fn stored<T: Default + DeserializeOwned>(
    object: &impl Resource<DynamicType = ()>,
    key: &str,
) -> Result<T, Blocker> {
    let Some(text) = object.annotations().get(key) else { return Ok(T::default()) };
    serde_json::from_str(text).map_err(|error| {
        let message = format!("its annotation {key} cannot be read: {error}");
        let remedy = "run the release of refit that wrote it, or remove the annotation";
        Blocker::new(Code::PolicyInvalid, title(object), message, remedy)
    })
}
