//! What a query's cursors are bound to: its order, its direction, its scope and its snapshot.

use std::sync::Arc;

use mongodb::bson::{Bson, Timestamp, doc};
use sha2::{Digest, Sha256};

use super::claims::{Claims, Edge, Scope};
use super::cursor::{Cursor, Token};
use super::envelope::Kind;
use super::identity::ScanOrigin;
use super::secret::{Secret, Stamp};
use crate::bson::codec;
use crate::error::Result;
use crate::key::tuple::KeyTuple;
use crate::order::spec::{Direction, OrderSpec};

/// Issues the cursors of one query, and admits only those that such a query could have issued.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub(crate) spec: Arc<OrderSpec>,
    /// The direction in which rows are shown.
    pub(crate) direction: Direction,
    pub(crate) secret: Option<Arc<Secret>>,
    pub(crate) scope: Option<Scope>,
    pub(crate) snapshot: Snapshot,
    /// Set once a scan has identified its collections.
    pub(crate) origin: Option<Arc<ScanOrigin>>,
}

/// Whether a query reads the collection as it was at one snapshot time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Snapshot {
    Off,
    /// The first read will fix the snapshot time.
    Requested,
    At(Timestamp),
}

impl Snapshot {
    pub(crate) fn snapshot_time(self) -> Option<Timestamp> {
        if let Self::At(snapshot_time) = self { Some(snapshot_time) } else { None }
    }
}

/// Who had a token's text before it came back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// A client, who may have written it. Pages' tokens go there.
    Client,
    /// The program's own storage. Scans' tokens go there, and do not expire.
    Program,
}

/// The scope `value` inside `outer`.
pub(crate) fn narrower_scope(outer: Option<Scope>, value: Bson) -> Result<Scope> {
    let value = codec::encode(&doc! { "": value })?;
    let digest =
        Sha256::new().chain_update(outer.unwrap_or_default()).chain_update(value.as_bytes()).finalize();
    Ok(digest.first_chunk().copied().unwrap_or_default())
}

impl Binding {
    pub(crate) fn add_scope(&mut self, value: Bson) -> Result<()> {
        self.scope = Some(narrower_scope(self.scope, value)?);
        Ok(())
    }

    pub(crate) fn issue<O>(&self, position: KeyTuple, edge: Edge, leads_back: bool) -> Cursor<O> {
        let claims = Claims {
            order: self.spec.fingerprint,
            position,
            edge,
            leads_back,
            direction: Some(self.direction),
            scope: self.scope,
            snapshot_time: self.snapshot.snapshot_time(),
            origin: self.origin.clone(),
        };
        Cursor::new(Token::Made(claims, self.secret.clone().map(|secret| (secret, Stamp::new()))))
    }

    /// Checks that `token` belongs to this query, and takes on its snapshot.
    pub(crate) fn admit(&mut self, token: Token, holder: Holder) -> Result<Claims> {
        let refuse = |cause| Err(Kind::Cursor.invalid(cause));
        let claims = self.open(token, holder)?;
        claims.check_order(&self.spec)?;
        if claims.direction == Some(self.direction.reversed()) {
            return refuse("it belongs to the opposite direction of this order; start again without it");
        }
        if claims.scope != self.scope {
            return refuse("it belongs to another list (another scope, pin or part); start again without it");
        }
        if let Some(snapshot_time) = claims.snapshot_time {
            if self.snapshot.snapshot_time().is_some_and(|ours| ours != snapshot_time) {
                return refuse("it belongs to another snapshot");
            }
            self.snapshot = Snapshot::At(snapshot_time);
        }
        Ok(claims)
    }

    /// The snapshot that a token from the program's own storage was read in, whatever query issued it.
    pub(crate) fn get_snapshot_time(&self, token: Token) -> Result<Option<Timestamp>> {
        Ok(Self { snapshot: Snapshot::Requested, ..self.clone() }.open(token, Holder::Program)?.snapshot_time)
    }

    fn open(&self, token: Token, holder: Holder) -> Result<Claims> {
        let cause = match (token, &self.secret) {
            // `Cursor::of` or `from_key` made it, for use in any scope.
            (Token::Made(claims, _), _) if claims.direction.is_none() => {
                return Ok(Claims { scope: self.scope, ..claims });
            }
            (Token::Sealed { version, body }, Some(secret)) => {
                return Claims::from_bytes(version, &secret.open(version, &body, holder)?, &[]);
            }
            (Token::Sealed { .. }, None) => "it is sealed, and this pager has no secret",
            (Token::Plain(_), Some(_)) => "it is not sealed, and this pager takes only sealed ones",
            // Anyone can write a plain token, and an earlier snapshot time would show rows that are now gone.
            (Token::Plain(Claims { snapshot_time: Some(_), .. }), None) if holder == Holder::Client => {
                "it names a snapshot, which a page takes from text only if the pager has a secret"
            }
            (Token::Plain(Claims { snapshot_time: Some(_), .. }), None) if self.snapshot == Snapshot::Off => {
                "it belongs to a snapshot, and this query does not ask for one with `.snapshot()`"
            }
            (Token::Made(claims, _), _) | (Token::Plain(claims), None) => return Ok(claims),
        };
        Err(Kind::Cursor.invalid(cause))
    }
}
