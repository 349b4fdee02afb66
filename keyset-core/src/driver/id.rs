//! A row's `_id`, as the key of a map.

use std::hash::{Hash, Hasher};

use mongodb::bson::{Bson, RawBsonRef};

use crate::bson::ordering;
use crate::error::{Error, ErrorKind};

/// A row's `_id`. Two are equal if the server surely holds them equal, whatever their types.
#[derive(Clone)]
pub(crate) struct Id(pub(crate) Bson);

impl Id {
    pub(crate) fn new(raw: RawBsonRef) -> Option<Self> {
        Bson::try_from(raw).ok().map(Self)
    }

    pub(crate) fn unreadable() -> Error {
        Error::new(ErrorKind::Decode, "the `_id` of a row is not valid UTF-8 or not valid BSON")
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        ordering::are_equal(&self.0, &other.0)
    }
}

impl Eq for Id {}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ordering::hash([&self.0], false).hash(state);
    }
}
