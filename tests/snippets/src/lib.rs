//! Code that must compile without a warning: the docs' snippets, and the derives in a public API.

#![deny(missing_docs, clippy::pedantic, clippy::nursery)]

#[cfg(test)]
mod docs;

use keyset_core::{Fields, Keyset};
use serde::Deserialize;

/// Every form of order.
#[derive(Deserialize, Keyset, Fields)]
#[keyset(judul_buku, id)]
#[keyset(name = PerProvinsi, prefix(judul_buku), desc(alamat.provinsi, "skor"), id)]
#[keyset(name = PerJudul, judul_buku, unique = true, collation(locale = "id", strength = 2))]
#[keyset(name = Urut, rank(judul_buku, ["a"]), nulls_last(alamat.provinsi), id, partial("n" = 5_000_000_000), private = true)]
#[keyset(columns(judul_buku, nulls_last(alamat.provinsi), "skor"))]
pub struct Penjualan {
    /// Renamed.
    #[serde(rename = "_id")]
    pub id: i32,
    /// With a default.
    #[serde(default)]
    pub judul_buku: String,
    /// Nested.
    pub alamat: Option<Alamat>,
}

/// Holds a nested key.
#[derive(Deserialize, Fields)]
pub struct Alamat {
    /// The key.
    pub provinsi: String,
}
