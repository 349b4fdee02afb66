use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id, kategori)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {}
