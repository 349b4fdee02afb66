use keyset_core::*;

struct Alamat {
    provinsi: String,
}

#[derive(Keyset)]
#[keyset(alamat.provinsi, _id)] // mistake
struct Row {
    alamat: Alamat,
}

fn main() {}
