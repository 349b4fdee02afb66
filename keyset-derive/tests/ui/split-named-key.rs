use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategori, _id)] // mistake
struct Row {
    #[serde(rename(serialize = "k", deserialize = "c"))]
    kategori: String,
}

fn main() {}
