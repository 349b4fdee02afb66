//! Places in an order, and their text.
//!
//! A [`KeyTuple`](crate::key::tuple::KeyTuple) is the key values of a row. A cursor's [`Claims`](claims::Claims)
//! add what it is bound to, and [`Binding`](binding::Binding) checks them against a query. `envelope`
//! turns any of these into text, and `secret` seals it. Nothing here talks to a server.

pub(crate) mod binding;
pub(crate) mod claims;
pub(crate) mod cursor;
mod defaults;
pub(crate) mod envelope;
pub(crate) mod identity;
pub(crate) mod secret;
pub(crate) mod snapshot_source;
