//! What a web service needs. Each integration is behind the feature of its name.

#[cfg(feature = "axum")]
pub(crate) mod axum;
pub(crate) mod camel_case;
#[cfg(feature = "async-graphql")]
pub(crate) mod graphql;
mod link;
#[cfg(any(feature = "schemars", feature = "utoipa"))]
pub(crate) mod schema;
#[cfg(feature = "schemars")]
pub(crate) mod schemars;
#[cfg(feature = "utoipa")]
pub(crate) mod utoipa;

#[cfg(any(feature = "axum", feature = "async-graphql"))]
impl crate::error::Error {
    /// The HTTP status, and a message that is safe for a client. Any other message goes to the log.
    fn for_client(&self) -> (u16, String) {
        if self.is_invalid_request() {
            (400, self.to_string())
        } else if self.is_expired() {
            (410, self.to_string())
        } else {
            tracing::error!(error = %self, "a request failed");
            (500, "internal error".to_owned())
        }
    }
}

// Generated code calls a macro for each integration. Without its feature, the macro writes nothing.

#[cfg(not(feature = "axum"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __axum {
    ($($ignored:tt)*) => {};
}

#[cfg(not(feature = "schemars"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __schemars {
    ($($ignored:tt)*) => {};
}

#[cfg(not(feature = "utoipa"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __utoipa {
    ($($ignored:tt)*) => {};
}
