//! Orders that are made at run time.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use mongodb::IndexModel;
use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{Collation, FindOptions};
use serde::Serialize;

use super::columns::DynColumns;
use super::index::Naming;
use super::key::{Nulls, Placement, SortKey, to_stored};
use super::spec::{DerivedSpec, Direction, OrderSpec};
use super::{OrderOf, Sort, rules};
use crate::bson::codec;
use crate::error::{Error, Result};

/// An order that is made at run time. It pages any row type: a `Document`, or a struct of another crate.
///
/// It obeys the derive's rules, and it shares its tokens and its index with a derived order that has
/// the same keys. Clones are cheap.
///
/// ```
/// # keyset_core::__example!(run |sales| {
/// let order = DynOrder::try_from(doc! { "waktu": -1, "_id": -1 })?;
/// let rows = Pager::new(sales.collection().clone_with_type::<Document>());
/// let first = rows.page_by(order.clone()).limit(4).await?;
/// let second = rows.page_by(order).limit(4).after(first.next).await?;
/// assert_eq!(second.items.len(), 4);
/// # });
/// ```
#[derive(Clone, Debug)]
pub struct DynOrder(pub(super) Arc<OrderSpec>);

/// The options of a [`DynOrder`]. [`DynOrder::builder`] returns it.
///
/// ```
/// # keyset_core::__example!();
/// let order = DynOrder::builder(doc! { "nota": 1 }).prefix(["kota"]).unique().build()?;
/// # Ok::<(), keyset_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "the order is made by `build`"]
pub struct DynOrderBuilder {
    sort: Document,
    prefix: Vec<Cow<'static, str>>,
    collation: Option<Collation>,
    unique: bool,
    partial: Document,
    nulls: Vec<(String, Nulls)>,
    ranks: Vec<(String, Result<Placement>)>,
}

impl DynOrder {
    /// Starts an order that has options, such as a prefix or a collation. For one with none, use
    /// `DynOrder::try_from(sort)`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let order = DynOrder::builder(PerKota::sort()).prefix(["kota"]).build()?;
    /// assert_eq!(order.index().keys, PerKota::index().keys);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn builder(sort: Document) -> DynOrderBuilder {
        DynOrderBuilder {
            sort,
            prefix: Vec::new(),
            collation: None,
            unique: false,
            partial: Document::new(),
            nulls: Vec::new(),
            ranks: Vec::new(),
        }
    }

    /// The index that serves this order: its prefix, then its keys.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let order = DynOrder::try_from(doc! { "kota": 1, "_id": 1 })?;
    /// sales.collection().create_index(order.index()).await?;
    /// # });
    /// ```
    #[must_use]
    pub fn index(&self) -> IndexModel {
        self.0.index()
    }
}

impl DynOrderBuilder {
    /// Leads the index with fields that every filter pins. They are not sorted by.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let order = DynOrder::builder(doc! { "_id": -1 }).prefix(["kota"]).build()?;
    /// assert_eq!(order.index().keys, doc! { "kota": 1, "_id": -1 });
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn prefix(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.prefix.extend(paths.into_iter().map(|path| Cow::Owned(path.into())));
        self
    }

    /// Compares text by a language's rules.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let indonesian = mongodb::options::Collation::builder().locale("id").build();
    /// let order = DynOrder::builder(doc! { "judul_buku": 1, "_id": 1 }).collation(indonesian).build()?;
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn collation(mut self, collation: impl Into<Option<Collation>>) -> Self {
        self.collation = collation.into();
        self
    }

    /// Says that the keys are unique without `_id`. The order's [index](DynOrder::index) enforces it.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert!(DynOrder::builder(doc! { "nota": 1 }).build().is_err());
    /// assert!(DynOrder::builder(doc! { "nota": 1 }).unique().build().is_ok());
    /// ```
    pub fn unique(mut self) -> Self {
        self.unique = true;
        self
    }

    /// Puts the rows in which the key `path` is null or missing after the others.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let order = DynOrder::builder(doc! { "waktu": 1, "_id": 1 }).nulls_last("waktu").build()?;
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn nulls_last(mut self, path: impl Into<String>) -> Self {
        self.nulls.push((path.into(), Nulls::Last));
        self
    }

    /// Puts the rows in which the key `path` is null or missing before the others.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let order = DynOrder::builder(doc! { "waktu": -1, "_id": -1 }).nulls_first("waktu").build()?;
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn nulls_first(mut self, path: impl Into<String>) -> Self {
        self.nulls.push((path.into(), Nulls::First));
        self
    }

    /// Sorts the key `path` by its place among `values`. Other values follow, in their own order. If the key
    /// descends, all of that is turned around.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let order = DynOrder::builder(doc! { "kota": 1, "_id": 1 }).rank("kota", ["Surabaya", "Jakarta"]).build()?;
    /// assert_eq!(sales.page_by(order).await?.items[0].kota, "Surabaya");
    /// # });
    /// ```
    pub fn rank(mut self, path: impl Into<String>, values: impl IntoIterator<Item = impl Serialize>) -> Self {
        let path = path.into();
        let placement = Placement::ranked(&path, values.into_iter().map(|value| to_stored(&value)).collect());
        self.ranks.push((path, placement));
        self
    }

    /// Makes `filter` the filter of the order's index, and a part of every query in this order.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let online = doc! { "channel": "online" };
    /// let order = DynOrder::builder(doc! { "waktu": 1, "_id": 1 }).partial(online.clone()).build()?;
    /// assert_eq!(order.index().options.unwrap().partial_filter_expression, Some(online));
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn partial(mut self, filter: Document) -> Self {
        self.partial = if self.partial.is_empty() {
            filter
        } else {
            doc! { "$and": [self.partial, filter] }
        };
        self
    }

    /// Checks the order, and makes it.
    ///
    /// # Errors
    ///
    /// If a direction is not 1 or -1, or the derive would refuse the same order.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let refusal = DynOrder::builder(doc! { "kategori": 1 }).build().unwrap_err();
    /// assert!(refusal.to_string().contains("no tiebreaker"));
    /// ```
    pub fn build(self) -> Result<DynOrder> {
        let spec = self.into_spec()?;
        check(&spec)?;
        Ok(DynOrder(Arc::new(spec)))
    }

    /// Takes the keys as a list of columns, of which a client may sort by up to `max_columns`.
    ///
    /// # Errors
    ///
    /// If a direction after the first is not 1, or the derive would refuse the same `columns(..)`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let columns = DynOrder::builder(doc! { "judul_buku": 1, "waktu": 1 }).prefix(["kota"]).columns(3)?;
    /// let order = columns.parse("-waktu,judul_buku")?;
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn columns(self, max_columns: usize) -> Result<DynColumns> {
        let nulls_of = |path| self.nulls.iter().find(|(own, _)| own == path).map(|(_, nulls)| *nulls);
        let nulls = self.sort.keys().map(nulls_of).collect();
        let all = self.into_spec()?;
        if all.unique {
            return Err(Error::misuse("`_id` breaks the ties of columns; remove `unique()`"));
        }
        if all.keys.iter().skip(1).any(|key| key.descending) {
            return Err(Error::misuse(rules::ONLY_FIRST_COLUMN_DESCENDS));
        }
        if let Some(message) = rules::check_column_counts(all.keys.len(), max_columns) {
            return Err(Error::misuse(message));
        }
        let columns = DynColumns::new(all, nulls, max_columns);
        columns.single_columns().iter().try_for_each(|spec| check(spec))?;
        Ok(columns)
    }

    fn into_spec(self) -> Result<OrderSpec> {
        let keys = self.sort.into_iter().map(|(path, direction)| key(path, &direction));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        let mut placed = Vec::new();
        let mut place = |path: String, placement: &dyn Fn(bool) -> Placement| {
            let refuse = |what| Err(Error::misuse(format!("`{path}` {what}")));
            match keys.iter_mut().find(|key| key.path == path) {
                None => return refuse("is given nulls or a rank, and is not a key of the sort"),
                Some(_) if placed.contains(&path) => {
                    return refuse("is given nulls or a rank twice; keep one");
                }
                Some(key) => key.placement = placement(key.descending),
            }
            placed.push(path);
            Ok(())
        };
        for (path, nulls) in self.nulls {
            place(path, &|descending| Placement::of_nulls(nulls, descending))?;
        }
        for (path, ranked) in self.ranks {
            let ranked = ranked?;
            place(path, &|_| ranked.clone())?;
        }
        let mut spec =
            OrderSpec::new("dynamic", self.prefix, keys, self.collation.map(server_form).transpose()?);
        (spec.unique, spec.partial) = (self.unique, self.partial);
        Ok(spec)
    }
}

/// Applies the derive's rules.
fn check(spec: &OrderSpec) -> Result<()> {
    let paths: Vec<_> = spec.index_paths().map(rules::Path::stored).collect();
    let broken = spec.index_paths().find_map(rules::check_path).or_else(|| {
        let broken = rules::check(&paths, spec.prefix.len(), spec.unique, "_id")?;
        Some(broken.message.concat().replace('\n', "; ").replace("`unique = true`", "`unique()`"))
    });
    broken.map_or(Ok(()), |message| Err(Error::misuse(message)))
}

fn key(path: String, direction: &Bson) -> Result<SortKey> {
    let descending = match direction {
        Bson::Int32(1) | Bson::Int64(1) | Bson::Double(1.0) => false,
        Bson::Int32(-1) | Bson::Int64(-1) | Bson::Double(-1.0) => true,
        _ => return Err(Error::misuse(format!("the direction of `{path}` must be 1 or -1"))),
    };
    Ok(SortKey::native(path, descending))
}

/// The driver serialises a collation only as a part of some options.
fn server_form(collation: Collation) -> Result<Document> {
    let options = codec::encode(&FindOptions::builder().collation(collation).build())?;
    codec::to_document(options.get_document("collation").map_err(|_| Error::misuse("invalid collation"))?)
}

/// The order of a sort document, whose last key must be `_id`.
impl TryFrom<Document> for DynOrder {
    type Error = Error;

    fn try_from(sort: Document) -> Result<Self> {
        Self::builder(sort).build()
    }
}

/// Two are equal if they give the same rows in the same order, from the same index.
impl PartialEq for DynOrder {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [&self.0, &other.0]
            .map(|spec| (spec.fingerprint, &spec.prefix, spec.index_definition().to_name(Naming::Plain)));
        own == other
    }
}

impl Eq for DynOrder {}

impl Hash for DynOrder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}

impl Sort for DynOrder {
    const ORDERS: &'static [DerivedSpec] = &[];

    fn resolve(&self) -> (Arc<OrderSpec>, Direction) {
        (self.0.clone(), Direction::Forward)
    }
}

#[diagnostic::do_not_recommend]
impl<T> OrderOf<T> for DynOrder {}
