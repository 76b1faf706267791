//! The `Status` objects with which an API server refuses.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Target;

#[derive(Debug)]
pub struct Failure(pub Value);

impl Failure {
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self(json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message.to_string(),
        }))
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(400, "BadRequest", cause)
    }

    pub fn not_found(Target { kind, name, .. }: &Target) -> Self {
        Self::new(404, "NotFound", format!("{} {name:?} not found", kind.plural))
    }

    pub fn conflict(Target { kind, name, .. }: &Target, cause: &str) -> Self {
        Self::new(
            409,
            "Conflict",
            format!("Operation cannot be fulfilled on {} {name:?}: {cause}", kind.plural),
        )
    }

    pub fn invalid(Target { kind, name, .. }: &Target, cause: impl Display) -> Self {
        Self::new(422, "Invalid", format!("{} {name:?} is invalid: {cause}", kind.name))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = self.0["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        (code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(self.0)).into_response()
    }
}
