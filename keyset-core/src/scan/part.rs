//! Parts: disjoint ranges of an order that together cover it.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use derive_where::derive_where;
use mongodb::bson::Timestamp;

use crate::error::{Error, Result};
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::order::Sort;
use crate::order::spec::{Direction, OrderSpec};
use crate::token::claims::Scope;
use crate::token::envelope::{self, Body, Kind};
use crate::token::identity::ScanOrigin;
use crate::token::snapshot_source::{InSnapshot, SnapshotSource, SnapshotTime};

/// One of the parts that [`split`](crate::ScanQuery::split) makes. Its text, through `Display`,
/// `FromStr` or serde, can go to another machine. It works only with a pager of the same collection and pin.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let text = sales.scan().split(8).await?[0].to_string();
/// let part: Part<PenjualanOrder> = text.parse()?;
/// let rows = sales.scan().part(part).rows().await?;
/// # });
/// ```
#[derive_where(Clone)]
pub struct Part<O> {
    pub(crate) claims: PartClaims,
    order: PhantomData<fn() -> O>,
}

/// The contents of a part, without its order type.
#[derive(Clone, Debug)]
pub(crate) struct PartClaims {
    /// The fingerprint of its order.
    pub(super) order: u32,
    pub(super) direction: Direction,
    pub(crate) snapshot_time: Option<Timestamp>,
    pub(super) start: Option<KeyBound>,
    /// The part's last possible row.
    pub(super) end_inclusive: Option<KeyTuple>,
    pub(super) source: PartSource,
}

/// What a part records of the pager that made it.
#[derive(Clone, Debug)]
pub(super) enum PartSource {
    /// Format version 1. It has a bit for each collection that existed at the split, or 0 where a start or an end
    /// shows that.
    Unbound { existing_collections: u32 },
    /// Format version 2. `scope` is that of the pager's pin.
    Bound { scope: Option<Scope>, origin: Arc<ScanOrigin> },
}

impl PartClaims {
    /// `start` may come from a cursor that has only a key prefix.
    pub(super) fn check_order(&self, spec: &OrderSpec) -> Result<()> {
        let start = self.start.iter().map(|start| &start.position);
        let full_start = start.filter(|start| !(1..spec.keys.len()).contains(&start.values().len()));
        Kind::Part.check_order(spec, self.order, full_start.chain(&self.end_inclusive))
    }

    fn positions(&self) -> impl Iterator<Item = &KeyTuple> {
        self.start.iter().map(|start| &start.position).chain(&self.end_inclusive)
    }

    /// The scope of its cursors. Two parts with equal ranges accept each other's cursors.
    pub(super) fn scope(&self) -> String {
        Self { source: PartSource::Unbound { existing_collections: 0 }, ..self.clone() }.encode()
    }

    fn encode(&self) -> String {
        let mut body = self.order.to_le_bytes().to_vec();
        let collection_index = self.start.as_ref().and_then(|start| start.position.collection_index);
        let (existing_collections, scope, origin) = match &self.source {
            PartSource::Unbound { existing_collections } => (*existing_collections, None, None),
            PartSource::Bound { scope, origin } => (0, *scope, Some(origin)),
        };
        body.push(envelope::flags([
            self.direction == Direction::Backward,
            self.snapshot_time.is_some(),
            self.start.is_some(),
            self.end_inclusive.is_some(),
            self.start.as_ref().is_some_and(|start| start.inclusive),
            existing_collections != 0,
            collection_index.is_some(),
            scope.is_some(),
        ]));
        body.extend(self.snapshot_time.into_iter().flat_map(envelope::timestamp_bytes));
        if existing_collections != 0 {
            body.extend(existing_collections.to_le_bytes());
        }
        body.extend(collection_index);
        body.extend(self.positions().flat_map(KeyTuple::bytes));
        body.extend(scope.iter().flatten());
        if let Some(origin) = origin {
            origin.write(&mut body);
        }
        envelope::encode(if origin.is_some() { 2 } else { 1 }, Kind::Part, &body)
    }
}

impl<O> Part<O> {
    pub(super) fn new(claims: PartClaims) -> Self {
        Self { claims, order: PhantomData }
    }
}

impl<O> InSnapshot for Part<O> {
    fn get_snapshot_source(&self) -> SnapshotSource {
        SnapshotSource(SnapshotTime::Decoded(self.claims.snapshot_time))
    }
}

impl<O> fmt::Display for Part<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.claims.encode())
    }
}

impl<O: Sort> FromStr for Part<O> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (version, kind, bytes) = envelope::decode(Kind::Part, text)?;
        let mut body = Body { kind, rest: &bytes };
        let order = body.fingerprint()?;
        let [reversed, has_time, has_start, has_end, inclusive, has_collections, is_tied, has_scope] =
            body.flags()?;
        let direction = if reversed { Direction::Backward } else { Direction::Forward };
        let snapshot_time = has_time.then(|| body.timestamp()).transpose()?;
        let existing_collections = if has_collections { u32::from_le_bytes(body.take()?) } else { 0 };
        let start = has_start.then(|| body.read_position_with_collection(is_tied)).transpose()?;
        let start = start.map(|position| KeyBound { position, inclusive });
        let end_inclusive = has_end.then(|| body.position()).transpose()?;
        let source = match version {
            1 if !has_scope => PartSource::Unbound { existing_collections },
            2 if !has_collections => {
                let scope = has_scope.then(|| body.take()).transpose()?;
                PartSource::Bound { scope, origin: Arc::new(ScanOrigin::read(&mut body)?) }
            }
            _ => return Err(kind.malformed()),
        };
        let claims = PartClaims { order, direction, snapshot_time, start, end_inclusive, source };
        if let Some(spec) = kind.find_order(O::ORDERS, order)? {
            claims.check_order(spec)?;
        }
        body.finish(Self::new(claims))
    }
}

envelope::as_text!(Part);
envelope::equal_as_text!(Part);
