use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategori, _id)] // mistake
struct Row {
    #[serde(alias = "category")]
    kategori: String,
}

fn main() {}
