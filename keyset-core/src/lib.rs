//! Typed keyset (cursor) pagination for MongoDB. Pages joined together equal one sorted read, on any
//! data. With the order's index, a page costs the same at any depth.
//!
//! Name the sort keys on the struct that a collection holds. The last must be `_id`, or the keys must be unique. Here
//! a bookstore's sales (`Penjualan`) are sorted by category and then by title.
//!
//! ```
//! use keyset_core::{Keyset, Pager};
//!
//! #[derive(serde::Deserialize, Keyset)]
//! #[keyset(kategori, judul_buku, _id)]
//! struct Penjualan {
//!     _id: i32,
//!     kategori: String,
//!     judul_buku: String,
//! }
//!
//! async fn print_titles(db: &mongodb::Database) -> keyset_core::Result<()> {
//!     // Make one pager for a collection, and share it.
//!     let sales = Pager::new(db.collection::<Penjualan>("penjualan"));
//!     sales.create_indexes().await?;
//!
//!     let mut page = sales.page().limit(4).await?;
//!     loop {
//!         page.iter().for_each(|sale| println!("{}", sale.judul_buku));
//!         let Some(next) = page.next else { return Ok(()) };
//!         page = sales.page().limit(4).after(next).await?;
//!     }
//! }
//! # let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
//! # runtime.block_on(async { print_titles(&*keyset_support::database().await).await }).unwrap();
//! ```
//!
//! A cursor's `to_string()` is a token for a URL, which [`cursor`](PageQuery::cursor) takes back. A token shows its
//! row's keys unless the pager has a [`Secret`]. No cursor means the first page, so test `next` before you follow it.
//!
//! The other examples here use the same struct. It also has `waktu` (the time) and `kota` (the city), and the orders
//! `Terbaru` (newest first), `PerKota` (the same within a city) and `PerJudul` (by title, blind to case).
//!
//! | To | See |
//! |---|---|
//! | declare orders | [`Keyset`](derive@Keyset), [`DynOrder`] |
//! | read pages | [`Pager`], [`PageQuery`], [`Page`] |
//! | read many lists, or many collections | [`PageQuery::per`], [`Pager::union`] |
//! | use the plain driver | [`Order`], [`Cursor`] |
//! | serve clients | [`PageRequest`], [`Secret`], [`Error`] |
//! | read everything | [`ScanQuery`] |
//! | keep up with changes | [`FollowQuery`], [`PageQuery::live`] |
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `axum` | [`PageRequest`] and sorts as extractors, and [`Error`] as a response |
//! | `schemars`, `utoipa` | schemas for pages, requests, cursors and sorts |
//! | `async-graphql` | `PageQuery::connection`, a Relay connection |
//! | `bson-2` (default), `bson-3` | the driver's BSON version; this crate works with either |
//! | `rustls-tls` (default), `openssl-tls` | the driver's TLS library |

// In the order of a request. Each module imports only from those above it.
mod error;

mod bson;

mod order;

mod key;

mod token;

mod filter;

mod query;

mod catalog;

mod planner;

mod driver;

mod executor;

mod change_stream;

mod page;

mod scan;

mod feed;

mod live;

mod api;

mod web;

mod examples;

pub use api::follow_query::FollowQuery;
pub use api::page_query::PageQuery;
pub use api::pager::Pager;
pub use api::scan_query::ScanQuery;
pub use error::{Error, ErrorKind, Result};
pub use executor::explain::Explain;
pub use executor::indexes::IndexInUse;
pub use feed::Changes;
pub use feed::change::{Cause, Change};
pub use feed::checkpoint::Checkpoint;
pub use live::update::Update;
pub use order::columns::DynColumns;
pub use order::dynamic::{DynOrder, DynOrderBuilder};
pub use order::fields::Fields;
pub use order::{Keyset, Order, OrderOf, Sort};
pub use page::Page;
pub use page::request::PageRequest;
pub use scan::Batch;
pub use scan::part::Part;
pub use token::cursor::{Cursor, IntoCursor};
pub use token::secret::Secret;
pub use token::snapshot_source::InSnapshot;
pub use web::camel_case::CamelCase;
#[cfg(feature = "async-graphql")]
pub use web::graphql::Connection;

/// Declares the orders of a serde struct, one `#[keyset(..)]` each.
///
/// ```
/// use keyset_core::{Fields, Keyset, Order};
/// use mongodb::bson::{DateTime, doc};
///
/// #[derive(serde::Deserialize, Keyset)]
/// #[keyset(kategori, judul_buku, _id)]
/// #[keyset(name = Terbaru, desc(waktu, _id))]
/// #[keyset(name = PerKota, prefix(kota), desc(waktu, _id))]
/// #[keyset(name = PerJudul, judul_buku, _id, collation(locale = "id", strength = 2))]
/// #[keyset(name = PerNota, kota, nota, unique = true)]
/// #[keyset(name = PerProvinsi, alamat.provinsi, _id)]
/// struct Penjualan {
///     _id: i32,
///     waktu: DateTime,
///     kategori: String,
///     judul_buku: String,
///     kota: String,
///     nota: i64,
///     alamat: Alamat,
/// }
///
/// #[derive(serde::Deserialize, Fields)]
/// struct Alamat {
///     provinsi: String,
/// }
///
/// assert_eq!(PerProvinsi::sort(), doc! { "alamat.provinsi": 1, "_id": 1 });
/// ```
///
/// | Write | To |
/// |---|---|
/// | `field`, `outer.inner`, `"stored.path"` | sort up by a field, a checked nested field, or an unchecked path |
/// | `desc(a, b)`, `asc(a, b)` | set the direction |
/// | `nulls_last(a)`, `nulls_first(a)` | put null and missing values at one end |
/// | `rank(a, ["x", "y"])` | sort by a value's place in a list |
/// | `columns(a, b, ..)`, `max_columns = 4` | let a client sort by any few of these, as in `"a,-b"`; the default is the first, which may be `desc(a)` |
/// | `partial(a = false)` | index and read only the rows that have these values |
/// | `private = true` | keep the order out of the enum that `?sort=` is read into |
/// | `name = Terbaru` | name the order; the one without a name is the default |
/// | `prefix(a, b)` | lead the index with fields that every filter pins |
/// | `collation(locale = "id", ..)` | compare strings by a language's rules |
/// | `unique = true` | end without `_id`, where a unique index covers the keys |
/// | `crate = ::path` | use this crate under another name |
///
/// For `Penjualan` it generates `PenjualanOrder` (an [`Order`]), `PenjualanCursor` (a [`Cursor`]),
/// `PenjualanKey` and `PenjualanSort` (a [`Sort`]). For `name = Terbaru` it generates `Terbaru`,
/// `TerbaruCursor` and `TerbaruKey`. For `columns(..)` it generates `PenjualanColumns` (a [`Sort`]) and
/// `PenjualanColumnsCursor`.
///
/// An order that could lose rows does not compile:
///
/// ```compile_fail
/// #[derive(serde::Deserialize, keyset_core::Keyset)]
/// #[keyset(kategori)]
/// struct Penjualan {
///     _id: i32,
///     kategori: String,
/// }
/// ```
pub use keyset_derive::Keyset;

/// Describes a struct's stored fields, for nested keys and for [projections](PageQuery::project).
///
/// ```
/// #[derive(serde::Deserialize, keyset_core::Fields)]
/// #[serde(rename_all = "camelCase")]
/// struct Kartu {
///     judul_buku: String,
/// }
/// ```
pub use keyset_derive::Fields;

/// What generated code uses. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "axum")]
    pub use axum;
    pub use mongodb::bson::{Bson, Document};
    #[cfg(feature = "schemars")]
    pub use schemars;
    pub use serde;
    pub use std::sync::Arc;
    #[cfg(feature = "utoipa")]
    pub use utoipa;

    pub use crate::order::columns::Choice;
    pub use crate::order::declaration::{Declaration, Setting, SpecCell, Wrapper};
    pub use crate::order::field_codec::{
        FieldCodec, HasCodecs, TypedCodec, WithoutFunctions, WithoutTrait, decode_value, missing,
    };
    pub use crate::order::fields::{Field, Storage};
    pub use crate::order::generated::{
        FieldAt, HasSortDocument, KeyValues, Resolution, StoreAt, Stored, StoredKey, debug_key,
        deserialize_choice, display_choice, parse_choice, resolve_choice,
    };
    pub use crate::order::key::{Nulls, to_stored};
    pub use crate::order::route::{Route, check_order};
    pub use crate::order::spec::{DerivedSpec, Direction, OrderSpec};
    pub use crate::order::type_checks::{Probe, RoundTrip, Unprobed, key, tiebreaker};
    #[cfg(feature = "axum")]
    pub use crate::web::axum::sort_parameter;
    #[cfg(any(feature = "schemars", feature = "utoipa"))]
    pub use crate::web::schema::{columns_schema, sort_schema};
    #[cfg(feature = "schemars")]
    pub use crate::web::schemars::to_schemars;
    #[cfg(feature = "utoipa")]
    pub use crate::web::utoipa::{parameter, to_utoipa};
    pub use crate::{
        __columns_struct as columns_struct, __key_struct as key_struct, __sort_enum as sort_enum,
        __stored_with as stored_with,
    };
}
