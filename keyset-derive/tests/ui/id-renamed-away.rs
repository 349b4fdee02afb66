use keyset_core::*;

#[derive(Keyset)]
#[serde(rename_all = "camelCase")]
#[keyset(kategori, _id)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

#[derive(Keyset)]
#[serde(rename_all = "camelCase")]
#[keyset(columns(kategori))] // mistake
struct Grid {
    _id: i32,
    kategori: String,
}

fn main() {}
