//! What a cursor says, apart from its type and its text.

use std::sync::Arc;

use mongodb::bson::Timestamp;

use super::envelope::{self, Body, Kind};
use super::identity::ScanOrigin;
use crate::error::Result;
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::order::spec::{DerivedSpec, Direction, OrderSpec};

/// A digest of what `.scope(..)` was given.
pub(crate) type Scope = [u8; 8];

#[derive(Clone)]
pub(crate) struct Claims {
    /// The fingerprint of its order.
    pub(crate) order: u32,
    pub(crate) position: KeyTuple,
    pub(crate) edge: Edge,
    /// It is a page's `previous`.
    pub(crate) leads_back: bool,
    /// The direction of the query that made it. `None` if no query made it.
    pub(crate) direction: Option<Direction>,
    pub(crate) scope: Option<Scope>,
    /// The snapshot that it was read in.
    pub(crate) snapshot_time: Option<Timestamp>,
    /// The collections of the scan that issued it. A page's cursor has none.
    pub(crate) origin: Option<Arc<ScanOrigin>>,
}

/// Where a cursor is in relation to its row, in the declared order. An empty page has no row of its
/// own, so its cursors stand beside another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edge {
    On,
    Before,
    After,
}

impl Edge {
    /// The side from which a read in `direction` comes to a row.
    pub(crate) fn facing(direction: Direction) -> Self {
        match direction {
            Direction::Forward => Self::Before,
            Direction::Backward => Self::After,
        }
    }
}

impl Claims {
    /// The start bound of a read in `direction` that continues from this cursor.
    pub(crate) fn to_start(&self, direction: Direction) -> KeyBound {
        KeyBound { position: self.position.clone(), inclusive: self.edge == Edge::facing(direction) }
    }

    /// The oldest format version that holds these claims.
    pub(super) fn get_version(&self) -> u8 {
        if self.origin.is_some() { 2 } else { 1 }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(24 + self.position.bytes().len());
        bytes.extend(self.order.to_le_bytes());
        bytes.push(envelope::flags([
            self.direction == Some(Direction::Forward),
            self.direction == Some(Direction::Backward),
            self.leads_back,
            self.edge == Edge::Before,
            self.edge == Edge::After,
            self.scope.is_some(),
            self.snapshot_time.is_some(),
            self.position.collection_index.is_some(),
        ]));
        bytes.extend(self.scope.iter().flatten());
        bytes.extend(self.snapshot_time.into_iter().flat_map(envelope::timestamp_bytes));
        bytes.extend(self.position.collection_index);
        bytes.extend(self.position.bytes());
        if let Some(origin) = &self.origin {
            origin.write(&mut bytes);
        }
        bytes
    }

    /// If `orders` is not empty, the claims must be of one of them.
    pub(crate) fn from_bytes(version: u8, bytes: &[u8], orders: &[DerivedSpec]) -> Result<Self> {
        let mut body = Body { kind: Kind::Cursor, rest: bytes };
        let order = body.fingerprint()?;
        let [forward, backward, leads_back, before, after, scoped, has_snapshot_time, has_collection_index] =
            body.flags()?;
        let direction = match (forward, backward) {
            (false, false) => None,
            (true, false) => Some(Direction::Forward),
            (false, true) => Some(Direction::Backward),
            (true, true) => return Err(Kind::Cursor.malformed()),
        };
        let edge = match (before, after) {
            (false, false) => Edge::On,
            (true, false) => Edge::Before,
            (false, true) => Edge::After,
            (true, true) => return Err(Kind::Cursor.malformed()),
        };
        let scope = scoped.then(|| body.take()).transpose()?;
        let snapshot_time = has_snapshot_time.then(|| body.timestamp()).transpose()?;
        let position = body.read_position_with_collection(has_collection_index)?;
        let origin = if version >= 2 { Some(Arc::new(ScanOrigin::read(&mut body)?)) } else { None };
        let claims = Self { order, position, edge, leads_back, direction, scope, snapshot_time, origin };
        if let Some(spec) = Kind::Cursor.find_order(orders, order)? {
            claims.check_order(spec)?;
        }
        body.finish(claims)
    }

    /// A cursor that stands beside rows, and not on one, may have only their first keys.
    pub(crate) fn check_order(&self, spec: &OrderSpec) -> Result<()> {
        let is_between_groups =
            self.edge != Edge::On && (1..spec.keys.len()).contains(&self.position.values().len());
        Kind::Cursor.check_order(spec, self.order, (!is_between_groups).then_some(&self.position))
    }
}
