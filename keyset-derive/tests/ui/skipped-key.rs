use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategori, _id)] // mistake
struct Row {
    #[serde(skip)]
    kategori: String,
}

fn main() {}
