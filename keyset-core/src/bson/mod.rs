//! BSON as the server treats it, under either version of the `bson` crate.

pub(crate) mod adjacent;
pub(crate) mod codec;
pub(crate) mod ordering;
