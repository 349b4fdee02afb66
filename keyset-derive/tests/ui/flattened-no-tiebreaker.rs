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
#[keyset(provinsi, kota)] // mistake
struct Row {
    #[serde(flatten)]
    alamat: Alamat,
}

fn main() {}
