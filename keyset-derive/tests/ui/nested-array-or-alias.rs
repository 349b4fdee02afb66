use keyset_core::*;

#[derive(Fields)]
struct Alamat {
    provinsi: String,
    tags: Vec<String>,
    #[serde(alias = "zip")]
    kode: i32,
    kota: String,
}

#[derive(Keyset)]
#[keyset(alamat.tags, _id)] // mistake
#[keyset(name = Kode, alamat.kode, _id)] // mistake
struct Row {
    alamat: Alamat,
}

fn main() {}
