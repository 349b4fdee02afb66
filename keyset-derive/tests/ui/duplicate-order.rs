use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(kategori, _id)] // mistake
#[keyset(name = Newest, desc(_id))]
#[keyset(name = Newest, kategori, _id)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {}
