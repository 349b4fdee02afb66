use keyset_core::*;

type Slug = String;

#[derive(Keyset)]
#[keyset(kategori, _id, collation(locale = "id", strength = 2))] // mistake
struct Row {
    _id: Slug,
    kategori: String,
}

fn main() {}
