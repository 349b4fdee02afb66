use keyset_core::*;

#[derive(Keyset)]
#[keyset(-kategori, _id)] // mistake
#[keyset(name = A, descending(kategori), _id)] // mistake
#[keyset(name = B, _id, collation(strength = 2))] // mistake
#[keyset(name = C, _id, collation(locale = "id", strenght = 2))] // mistake
#[keyset(name = D, _id, collation(locale = "id", strength = 9))] // mistake
#[keyset(name = E, "a.$b", _id)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {}
