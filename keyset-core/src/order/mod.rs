//! Orders. The derive and [`DynOrder`](dynamic::DynOrder) both make an [`OrderSpec`], and every later stage
//! works from that alone.

pub(crate) mod columns;
pub(crate) mod declaration;
pub(crate) mod dynamic;
pub(crate) mod field_codec;
pub(crate) mod field_value;
pub(crate) mod fields;
pub(crate) mod generated;
pub(crate) mod index;
pub(crate) mod key;
mod partial;
pub(crate) mod route;
pub(crate) mod spec;
pub(crate) mod type_checks;

// The module `rules`: what makes an order valid. The derive applies the same source.
keyset_derive::__order_rules!();

use std::sync::Arc;

use mongodb::IndexModel;
use mongodb::bson::Document;
use mongodb::options::Collation;

use crate::error::Result;
use declaration::Declaration;
use generated::Stored;
use spec::{DerivedSpec, Direction, OrderSpec};
use type_checks::RoundTrip;

/// A document type with one or more orders. [Derive it](derive@crate::Keyset).
///
/// ```
/// # keyset_core::__example!();
/// assert_eq!(Penjualan::sort(), doc! { "kategori": 1, "judul_buku": 1, "_id": 1 });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no order to page by",
    note = "add `#[derive(Keyset)]` and `#[keyset(field, _id)]` to `{Self}`",
    note = "for a page that was mapped to `{Self}`, name its order too: `Page<{Self}, TheOrder>`",
    note = "for a type from another crate, make a `DynOrder` and call `page_by`"
)]
pub trait Keyset: Sized {
    /// The default order: the one without a name, or else the first.
    type Order: Order + OrderOf<Self>;

    /// The enum of the orders that are not private.
    type Sort: OrderOf<Self> + Copy;

    /// Set where serde may fill in a key that a stored row lacks.
    #[doc(hidden)]
    const ROUND_TRIP: Option<RoundTrip> = None;

    /// Every order that has an index: the private ones too, and each column by itself.
    #[doc(hidden)]
    #[must_use]
    fn indexed_orders() -> Vec<Arc<OrderSpec>> {
        Self::Sort::ORDERS.iter().map(|spec| spec().clone()).collect()
    }

    /// The sort document of the default order. See [`Order::sort`].
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(Penjualan::sort(), PenjualanOrder::sort());
    /// ```
    #[must_use]
    fn sort() -> Document {
        Self::Order::sort()
    }

    /// The index of the default order.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(Penjualan::index().keys, Penjualan::sort());
    /// ```
    #[must_use]
    fn index() -> IndexModel {
        Self::Order::index()
    }

    /// The index of each order and each column, for a migration tool.
    /// [`Pager::create_indexes`](crate::Pager::create_indexes) creates them for you.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(Penjualan::indexes()[1].keys, Terbaru::index().keys);
    /// ```
    #[must_use]
    fn indexes() -> Vec<IndexModel> {
        index::to_models(&Self::indexed_orders())
    }
}

/// One order: a unit struct that the [derive](derive@crate::Keyset) makes for a `#[keyset(..)]`.
///
/// ```
/// # keyset_core::__example!();
/// // #[keyset(name = Terbaru, desc(waktu, _id))]
/// assert_eq!(Terbaru::sort(), doc! { "waktu": -1, "_id": -1 });
/// ```
pub trait Order: Copy + Default + Send + Sync + 'static {
    /// The key values, one typed field a key. [`Cursor::key`](crate::Cursor::key) returns it.
    type Key;

    #[doc(hidden)]
    const DECLARATION: &'static Declaration;

    #[doc(hidden)]
    fn spec() -> &'static Arc<OrderSpec>;

    #[doc(hidden)]
    fn decode_key(values: &[Stored]) -> Result<Self::Key>;

    /// The sort document. No `find` can sort by a `rank`, or put nulls where the server does not, so for
    /// such an order this does not compile.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(PerKota::sort(), doc! { "waktu": -1, "_id": -1 });
    /// ```
    #[must_use]
    fn sort() -> Document {
        // The derive gives a plainer error, and sooner, wherever the order is named.
        const { assert!(Self::DECLARATION.is_native(), "no sort document can express this order") };
        Self::spec().sort(Direction::Forward)
    }

    /// The index that serves this order: its prefix, then its keys.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(PerKota::index().keys, doc! { "kota": 1, "waktu": -1, "_id": -1 });
    /// ```
    #[must_use]
    fn index() -> IndexModel {
        Self::spec().index()
    }

    /// The collation, which a query on the plain driver must send beside [`sort`](Self::sort).
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert_eq!(PerJudul::collation().map(|collation| collation.locale).as_deref(), Some("id"));
    /// assert!(Terbaru::collation().is_none());
    /// ```
    #[must_use]
    fn collation() -> Option<Collation> {
        Self::spec().collation()
    }
}

/// An [`Order`], the generated enum that chooses one at run time, the type of a `columns(..)`, or a
/// [`DynOrder`](crate::DynOrder).
///
/// The enum reads and writes the order's name in snake case, with `-` in front for its reverse.
///
/// ```
/// # keyset_core::__example!();
/// assert_eq!("per_kota".parse::<PenjualanSort>()?, PenjualanSort::PerKota);
/// assert_eq!(PenjualanSort::TerbaruReversed.to_string(), "-terbaru");
/// assert_eq!(PenjualanSort::ALL[..2], [PenjualanSort::Default, PenjualanSort::DefaultReversed]);
/// # Ok::<(), keyset_core::Error>(())
/// ```
pub trait Sort: Clone + Send + Sync + 'static {
    /// The orders that this type can name. Empty if they are not known until run time.
    #[doc(hidden)]
    const ORDERS: &'static [DerivedSpec];

    /// The order that this value names, and which way round.
    #[doc(hidden)]
    fn resolve(&self) -> (Arc<OrderSpec>, Direction);
}

impl<O: Order> Sort for O {
    const ORDERS: &'static [DerivedSpec] = &[O::spec];

    fn resolve(&self) -> (Arc<OrderSpec>, Direction) {
        (O::spec().clone(), Direction::Forward)
    }
}

/// Says that an order belongs to the document type `T`.
///
/// ```
/// # keyset_core::__example!();
/// async fn count(sales: &Pager<Penjualan>, order: impl OrderOf<Penjualan>) -> Result<usize> {
///     Ok(sales.page_by(order).await?.items.len())
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an order of `{T}`",
    label = "not one of its orders, given by value",
    note = "declare the order on `{T}` with `#[keyset(name = .., ..)]`"
)]
pub trait OrderOf<T>: Sort {}
