//! Sorts that a client puts together from a list of columns, such as `priority,-due`.

use std::sync::Arc;

use mongodb::IndexModel;

use super::dynamic::DynOrder;
use super::generated::{check_sort_length, read_word};
use super::index;
use super::key::{Nulls, Placement, SortKey};
use super::rules::MAX_CHOSEN_COLUMNS;
use super::spec::OrderSpec;
use crate::error::{Error, Result};

/// The columns that a client may sort by, listed at run time. It is what `columns(..)` is in the
/// [derive](derive@crate::Keyset), and [`DynOrderBuilder::columns`](crate::DynOrderBuilder::columns) makes it.
///
/// ```
/// # keyset_core::__example!(run |sales| {
/// let columns = DynOrder::builder(doc! { "kota": 1, "waktu": 1 }).nulls_last("waktu").columns(2)?;
/// let page = sales.page_by(columns.parse("kota,-waktu")?).await?;
/// assert_eq!(page.items[0].kota, "Bandung");
/// # });
/// ```
#[derive(Clone, Debug)]
pub struct DynColumns {
    /// Its keys are the columns. Only the first may descend.
    all: OrderSpec,
    nulls: Vec<Option<Nulls>>,
    max_columns: usize,
}

/// Some columns of a list, each by its index and with whether it runs against its listed direction. The default
/// is the first, as it is listed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Choice {
    columns: [(u8, bool); MAX_CHOSEN_COLUMNS],
    /// How many there are after the first.
    more: u8,
}

impl Choice {
    fn columns(&self) -> impl Iterator<Item = (usize, bool)> {
        self.columns[..=self.more.into()].iter().map(|&(column, descending)| (column.into(), descending))
    }
}

impl DynColumns {
    pub(super) fn new(all: OrderSpec, nulls: Vec<Option<Nulls>>, max_columns: usize) -> Self {
        Self { all, nulls, max_columns }
    }

    /// The order that a client's text names: columns with commas between them, and `-` in front of each
    /// that descends. An empty text is the first column, in its listed direction.
    ///
    /// # Errors
    ///
    /// If the text names another column, too many, or one twice. The error is an invalid request, and lists
    /// what is allowed.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let columns = DynOrder::builder(doc! { "judul_buku": 1, "waktu": 1 }).columns(2)?;
    /// assert_eq!(columns.parse("judulBuku")?, columns.parse("judul_buku")?);
    /// assert!(columns.parse("harga").unwrap_err().to_string().contains("judul_buku, waktu"));
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    pub fn parse(&self, text: &str) -> Result<DynOrder> {
        self.choose(text).map(|choice| DynOrder(self.spec(choice)))
    }

    /// One index for each column: the prefix, the column and `_id`. They serve every combination.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let columns = DynOrder::builder(doc! { "kota": 1, "waktu": 1 }).columns(2)?;
    /// assert_eq!(columns.indexes()[1].keys, doc! { "waktu": 1, "_id": 1 });
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn indexes(&self) -> Vec<IndexModel> {
        index::to_models(&self.single_columns())
    }

    /// The order by each column alone.
    #[doc(hidden)]
    #[must_use]
    pub fn single_columns(&self) -> Vec<Arc<OrderSpec>> {
        (0..self.all.keys.len()).map(|column| self.spec_of([(column, false)].into_iter())).collect()
    }

    #[doc(hidden)]
    pub fn choose(&self, text: &str) -> Result<Choice> {
        check_sort_length(text)?;
        let refuse = |cause: &str| Error::invalid(format!("`sort` {cause}; it takes {}", self.rule()));
        let mut choice = Choice::default();
        for (at, word) in text.split(',').map(str::trim).filter(|word| !word.is_empty()).enumerate() {
            if at == self.max_columns {
                return Err(refuse("has too many columns"));
            }
            let found = read_word(&self.names(), word);
            let found = found.and_then(|(column, descends)| Some((u8::try_from(column).ok()?, descends)));
            let (column, descends) = found.ok_or_else(|| refuse("has an unknown column"))?;
            if choice.columns[..at].iter().any(|(earlier, _)| *earlier == column) {
                return Err(refuse("has a column twice"));
            }
            choice.columns[at] = (column, descends != self.all.keys[usize::from(column)].descending);
            choice.more += u8::from(at > 0);
        }
        Ok(choice)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn text(&self, choice: Choice) -> String {
        let word = |(column, is_reversed): (usize, bool)| {
            let SortKey { path, descending, .. } = &self.all.keys[column];
            format!("{}{path}", if *descending == is_reversed { "" } else { "-" })
        };
        choice.columns().map(word).collect::<Vec<_>>().join(",")
    }

    #[doc(hidden)]
    #[must_use]
    pub fn spec(&self, choice: Choice) -> Arc<OrderSpec> {
        self.spec_of(choice.columns())
    }

    fn spec_of(&self, columns: impl Iterator<Item = (usize, bool)>) -> Arc<OrderSpec> {
        let mut keys: Vec<SortKey> = Vec::new();
        for (column, is_reversed) in columns {
            let descending = self.all.keys[column].descending != is_reversed;
            let mut key = SortKey { descending, ..self.all.keys[column].clone() };
            if let Some(nulls) = self.nulls[column] {
                key.placement = Placement::of_nulls(nulls, descending);
            }
            keys.push(key);
        }
        // No column after `_id` can decide the order.
        match keys.iter().position(|key| key.path == "_id") {
            Some(id) => keys.truncate(id + 1),
            None => keys.push(SortKey::native("_id", keys.last().is_some_and(|last| last.descending))),
        }
        Arc::new(self.all.with_keys(keys))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.all.paths()
    }

    #[cfg(any(feature = "schemars", feature = "utoipa"))]
    pub(crate) fn max_columns(&self) -> usize {
        self.max_columns
    }

    /// What is allowed, in words.
    pub(crate) fn rule(&self) -> String {
        let (most, names) = (self.max_columns, self.names().collect::<Vec<_>>().join(", "));
        format!("up to {most} of {names}, with commas between them and `-` in front of each that descends")
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __columns_struct {
    ($name:ident, $max_columns:literal) => {
        const _: () = {
            use $crate::__private;

            impl $name {
                fn __columns() -> &'static $crate::DynColumns {
                    static COLUMNS: ::std::sync::OnceLock<$crate::DynColumns> = ::std::sync::OnceLock::new();
                    COLUMNS.get_or_init(|| Self::__DECLARATION.to_columns($max_columns))
                }
            }

            impl $crate::Sort for $name {
                const ORDERS: &'static [__private::DerivedSpec] = &[];
                #[inline]
                fn resolve(&self) -> __private::Resolution {
                    (Self::__columns().spec(self.0), __private::Direction::Forward)
                }
            }

            impl ::core::str::FromStr for $name {
                type Err = $crate::Error;
                #[inline]
                fn from_str(text: &str) -> $crate::Result<Self> {
                    Self::__columns().choose(text).map(Self)
                }
            }

            impl ::core::fmt::Display for $name {
                #[inline]
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.pad(&Self::__columns().text(self.0))
                }
            }

            impl ::core::fmt::Debug for $name {
                #[inline]
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    ::core::write!(f, "{}({self})", stringify!($name))
                }
            }

            $crate::__sort_as_text!($name, columns_schema(Self::__columns()));
        };
    };
}
