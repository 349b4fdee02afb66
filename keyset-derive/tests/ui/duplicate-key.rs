use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategori, desc(kategori), _id)] // mistake
#[keyset(name = Pinned, prefix(kategori), kategori, _id)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {}
