//! What the derive writes for one `#[keyset(..)]`, and how that becomes an [`OrderSpec`].

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use mongodb::bson::{Bson, Document};

use super::Order;
use super::columns::DynColumns;
use super::field_codec::FieldCodec;
use super::field_value::FieldValue;
use super::generated::Stored;
use super::key::{Nulls, Placement, SortKey};
use super::partial;
use super::spec::OrderSpec;
use crate::error::{Error, Result};

/// One `#[keyset(..)]`, as a constant and in stored names.
#[derive(Debug)]
pub struct Declaration {
    /// What `?sort=` calls the order.
    pub name: &'static str,
    /// The path of each key or column, whether it descends, and what wraps it.
    pub keys: &'static [(&'static str, bool, Wrapper)],
    /// Fields that lead the index but are not sorted by.
    pub prefix: &'static [&'static str],
    /// The server's collation options.
    pub collation: &'static [(&'static str, Setting)],
    /// The user says that a unique index covers the keys.
    pub unique: bool,
    /// The paths of `partial(..)`, each with its value.
    pub partial: &'static [(&'static str, Value)],
    /// The fields of the struct.
    pub fields: &'static [FieldCodec],
}

/// Serialises one of the user's expressions.
type Value = fn() -> Result<Bson>;

/// `nulls_last(..)`, `nulls_first(..)` or `rank(..)` around a key.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Wrapper {
    None,
    Nulls(Nulls),
    Rank(&'static [Value]),
}

/// The value of a collation option.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Setting {
    Text(&'static str),
    Number(i32),
    Flag(bool),
}

/// Keeps the description of one derived order, which is made when it is first used.
///
/// It is always a `static`, which is never dropped. `ManuallyDrop` spares the user's crate from compiling the code to drop it.
#[derive(Default)]
pub struct SpecCell(ManuallyDrop<OnceLock<Arc<OrderSpec>>>);

#[allow(missing_docs)]
impl SpecCell {
    #[must_use]
    pub const fn new() -> Self {
        Self(ManuallyDrop::new(OnceLock::new()))
    }

    pub fn of<O: Order>(&self) -> &Arc<OrderSpec> {
        self.get_or_make(O::DECLARATION, |values| O::decode_key(values).is_ok())
    }

    fn get_or_make(&self, declaration: &Declaration, key_decodes: fn(&[Stored]) -> bool) -> &Arc<OrderSpec> {
        self.0.get_or_init(|| {
            let mut spec = declaration.to_spec();
            (spec.key_decodes, spec.is_derived) = (key_decodes, true);
            Arc::new(spec)
        })
    }
}

impl Declaration {
    /// Whether a `find` can sort by this order.
    pub(super) const fn is_native(&self) -> bool {
        let mut keys = self.keys;
        while let [(_, descending, wrapper), rest @ ..] = keys {
            match wrapper {
                Wrapper::Nulls(nulls) if nulls.are_high(*descending) => return false,
                Wrapper::Rank(_) => return false,
                _ => keys = rest,
            }
        }
        true
    }

    /// For a `columns(..)`.
    #[must_use]
    pub fn to_columns(&self, max_columns: usize) -> DynColumns {
        let nulls = self.keys.iter().map(|(.., wrapper)| match wrapper {
            Wrapper::Nulls(nulls) => Some(*nulls),
            _ => None,
        });
        DynColumns::new(self.to_spec(), nulls.collect(), max_columns)
    }

    fn to_spec(&self) -> OrderSpec {
        let mut deferred_error = None;
        let keys = self.keys.iter().map(|&(path, descending, ref wrapper)| {
            let placement = match wrapper {
                Wrapper::None => Ok(Placement::Native),
                Wrapper::Nulls(nulls) => Ok(Placement::of_nulls(*nulls, descending)),
                Wrapper::Rank(values) => Placement::ranked(
                    path,
                    values.iter().map(|value| self.store("rank", path, *value)).collect(),
                ),
            };
            let placement =
                placement.map_err(|error| deferred_error = Some(error)).unwrap_or(Placement::Native);
            SortKey { path: path.into(), descending, placement }
        });
        let options = self.collation.iter().map(|(name, setting)| {
            let value: Bson = match *setting {
                Setting::Text(text) => text.into(),
                Setting::Number(number) => number.into(),
                Setting::Flag(flag) => flag.into(),
            };
            ((*name).to_owned(), value)
        });
        let collation = (!self.collation.is_empty()).then(|| options.collect());
        let prefix = self.prefix.iter().map(|&path| path.into());
        let mut spec = OrderSpec::new(self.name, prefix.collect(), keys.collect(), collation);
        match self.to_partial_filter() {
            Ok(partial) => spec.partial = partial,
            Err(error) => deferred_error = Some(error),
        }
        spec.unique = self.unique;
        spec.deferred_error = deferred_error;
        spec.fields = self.fields;
        spec
    }

    fn to_partial_filter(&self) -> Result<Document> {
        let mut filter = Document::new();
        for &(path, value) in self.partial {
            partial::add_condition(&mut filter, self.fields, path, self.store("partial", path, value)?)?;
        }
        Ok(filter)
    }

    /// A value that `option` gives for `path`, as that field stores it.
    fn store(&self, option: &str, path: &str, value: Value) -> Result<Bson> {
        let stored = FieldValue::from_bson(value()?).store_as(self.fields, path);
        stored.map_err(|cause| {
            Error::misuse(format!("invalid `{option}` in the order `{}`: {cause}", self.name))
        })
    }
}
