//! Cursors, and their text form, tokens.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use derive_where::derive_where;
use mongodb::bson::Bson;
use serde::Serialize;

use super::claims::{Claims, Edge, Scope};
use super::defaults;
use super::envelope::{self, Kind};
use super::secret::{Secret, Stamp};
use crate::bson::codec;
use crate::error::{Error, Result};
use crate::key::tuple::KeyTuple;
use crate::order::generated::{KeyValues, Stored, StoredKey};
use crate::order::spec::OrderSpec;
use crate::order::{Keyset, Order, OrderOf, Sort};

/// A place in the order `O`. It stays valid when its row is changed or deleted.
///
/// Its text, a token, is URL-safe base64. `Display`, `FromStr` and serde all use it.
///
/// ```
/// # keyset_core::__example!();
/// # let row = sale();
/// let token = PenjualanCursor::of(&row)?.to_string();
/// let cursor: PenjualanCursor = token.parse()?;
/// assert_eq!(cursor.key()?.kategori, "filsafat");
/// # Ok::<(), keyset_core::Error>(())
/// ```
#[derive_where(Clone)]
pub struct Cursor<O> {
    pub(crate) token: Token,
    order: PhantomData<fn() -> O>,
}

/// A cursor without its type. How it came to be says how far it can be trusted.
#[derive(Clone)]
pub(crate) enum Token {
    /// Made in this process, with the means to seal it if its pager has a secret.
    Made(Claims, Option<(Arc<Secret>, Stamp)>),
    /// Read from a plain token, which anyone could have written.
    Plain(Claims),
    /// Read from a sealed token. Only a pager can open it.
    Sealed { version: u8, body: Vec<u8> },
}

impl<O> Cursor<O> {
    pub(crate) fn new(token: Token) -> Self {
        Self { token, order: PhantomData }
    }

    /// The same place, as a pager with this secret and scope would give it out.
    pub(crate) fn sealed(self, secret: Option<Arc<Secret>>, scope: Option<Scope>) -> Self {
        let mut claims = match self.token {
            Token::Sealed { .. } => return self,
            Token::Made(claims, _) => claims,
            // Anyone could have written its snapshot time.
            Token::Plain(claims) => Claims { snapshot_time: None, ..claims },
        };
        if claims.direction.is_none() {
            claims.scope = scope;
        }
        Self::new(Token::Made(claims, secret.map(|secret| (secret, Stamp::new()))))
    }

    pub(crate) fn claims(&self) -> Result<&Claims> {
        match &self.token {
            Token::Made(claims, _) | Token::Plain(claims) => Ok(claims),
            Token::Sealed { .. } => {
                Err(Kind::Sealed.invalid("it is sealed, so only a pager with the secret can use it"))
            }
        }
    }
}

impl<O: Sort> Cursor<O> {
    /// Like [`of`](Self::of), for an order that is chosen at run time: by the sort enum, or from columns.
    ///
    /// # Errors
    ///
    /// The same as for `of`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let page = Page::new([sale()]).with_next(Cursor::in_order(&PenjualanSort::Terbaru, &sale())?);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn in_order<T: Keyset + Serialize>(order: &O, row: &T) -> Result<Self>
    where
        O: OrderOf<T>,
    {
        let (spec, row) = (&order.resolve().0, codec::encode(row)?);
        let position = KeyTuple::for_token(spec, &row)?;
        if spec.paths().zip(position.values()).any(|(path, value)| path == "_id" && *value == Bson::Null) {
            return Err(Error::misuse(
                "the row has no `_id` to make a cursor from; set it, or use `Page::cursor_at`",
            ));
        }
        if let Some(round_trip) = T::ROUND_TRIP {
            defaults::check(spec, &row, round_trip)?;
        }
        Ok(Self::at(spec, position))
    }

    fn at(spec: &OrderSpec, position: KeyTuple) -> Self {
        let (order, edge) = (spec.fingerprint, Edge::On);
        let claims = Claims {
            order,
            position,
            edge,
            leads_back: false,
            direction: None,
            scope: None,
            snapshot_time: None,
            origin: None,
        };
        Self::new(Token::Made(claims, None))
    }
}

impl<O: Order> Cursor<O> {
    /// The place of `row`, as an insert would store it.
    ///
    /// A cursor from a page holds the stored values themselves, so prefer that where you have one.
    ///
    /// # Errors
    ///
    /// If `row` does not serialise, lacks `_id`, or has an array for a key. Also if a key holds its
    /// `#[serde(default)]`: the stored row may lack that key, and would then sort elsewhere.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// # let row = sale();
    /// assert_eq!(TerbaruCursor::of(&row)?.key()?._id, row._id);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn of<T: Keyset + Serialize>(row: &T) -> Result<Self>
    where
        O: OrderOf<T>,
    {
        Self::in_order(&O::default(), row)
    }

    /// The place of a row with these key values, whether or not there is one. For only the first keys, use
    /// [`seek`](crate::PageQuery::seek).
    ///
    /// # Errors
    ///
    /// If a value does not serialise, or is an array.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let cursor = TerbaruCursor::from_key(TerbaruKey { waktu: None, _id: 7 })?;
    /// assert_eq!(cursor.key()?._id, 7);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[allow(clippy::needless_pass_by_value, reason = "it is the inverse of `key`")]
    pub fn from_key(key: O::Key) -> Result<Self>
    where
        O::Key: StoredKey,
    {
        let mut values = KeyValues::default();
        key.store(&mut values);
        let values = values.0.into_iter().collect::<Result<Vec<_>>>()?;
        KeyTuple::from_user_values(&values)
            .map(|position| Self::at(O::spec(), position))
            .map_err(|cause| Kind::Cursor.invalid(cause))
    }

    /// The key values.
    ///
    /// # Errors
    ///
    /// If a value does not fit its field's type, or the cursor was parsed from a sealed token. Also if it
    /// is from an empty page of a [`seek`](crate::PageQuery::seek), and so has only the first keys.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// # let cursor = PenjualanCursor::of(&sale())?;
    /// let PenjualanKey { kategori, judul_buku, _id } = cursor.key()?;
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn key(&self) -> Result<O::Key> {
        let values = self.claims()?.position.values();
        if values.len() < O::spec().keys.len() {
            return Err(Kind::Cursor.invalid("it stands between rows, and has only the first keys"));
        }
        O::decode_key(&Stored::all(O::spec(), values)?)
    }
}

/// Plain cursors are equal if they name the same place. Sealed ones are equal if their tokens are.
impl<O> PartialEq for Cursor<O> {
    fn eq(&self, other: &Self) -> bool {
        match (&self.token, &other.token) {
            (Token::Made(a, None) | Token::Plain(a), Token::Made(b, None) | Token::Plain(b)) => {
                a.position == b.position && a.edge == b.edge && a.order == b.order
            }
            _ => self.to_string() == other.to_string(),
        }
    }
}

impl<O> Eq for Cursor<O> {}

impl<O> Hash for Cursor<O> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.token {
            Token::Made(claims, None) | Token::Plain(claims) => claims.position.bytes().hash(state),
            _ => self.to_string().hash(state),
        }
    }
}

impl<O> fmt::Display for Cursor<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.token)
    }
}

/// The token's text, which shows no more than a client sees.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Token::Made(claims, None) | Token::Plain(claims) => {
                envelope::encode(claims.get_version(), Kind::Cursor, &claims.to_bytes())
            }
            Token::Made(claims, Some((secret, stamp))) => {
                let version = claims.get_version();
                envelope::encode(version, Kind::Sealed, &secret.seal(version, stamp, &claims.to_bytes()))
            }
            Token::Sealed { version, body } => envelope::encode(*version, Kind::Sealed, body),
        })
    }
}

impl<O: Sort> FromStr for Cursor<O> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self::new(match envelope::decode(Kind::Cursor, text)? {
            (version, Kind::Sealed, body) => Token::Sealed { version, body },
            (version, _, body) => Token::Plain(Claims::from_bytes(version, &body, O::ORDERS)?),
        }))
    }
}

envelope::as_text!(Cursor);

/// What a query takes as a cursor: a [`Cursor`] or its token as a string, an `Option` of either, or a reference.
/// `None` and an empty string mean no cursor.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let first = sales.page().await?;
/// let second = sales.page().after(first.next).await?;
/// let first = sales.page().after("").await?;
/// # });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a cursor of the order `{O}`",
    label = "this query pages by `{O}`",
    note = "a cursor works only in the order that made it; choose that order with `page_by`"
)]
pub trait IntoCursor<O> {
    #[doc(hidden)]
    fn into_cursor(self) -> Result<Option<Cursor<O>>>;
}

#[diagnostic::do_not_recommend]
impl<O> IntoCursor<O> for Cursor<O> {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        Ok(Some(self))
    }
}

#[diagnostic::do_not_recommend]
impl<O> IntoCursor<O> for &Cursor<O> {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        Ok(Some(self.clone()))
    }
}

#[diagnostic::do_not_recommend]
impl<O, C: IntoCursor<O>> IntoCursor<O> for Option<C> {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        self.map_or(Ok(None), C::into_cursor)
    }
}

#[diagnostic::do_not_recommend]
impl<O, C: IntoCursor<O> + Clone> IntoCursor<O> for &Option<C> {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        self.clone().into_cursor()
    }
}

#[diagnostic::do_not_recommend]
impl<O: Sort> IntoCursor<O> for &str {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        (!self.trim().is_empty()).then(|| self.parse()).transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<O: Sort> IntoCursor<O> for &String {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        self.as_str().into_cursor()
    }
}

#[diagnostic::do_not_recommend]
impl<O: Sort> IntoCursor<O> for String {
    fn into_cursor(self) -> Result<Option<Cursor<O>>> {
        self.as_str().into_cursor()
    }
}
