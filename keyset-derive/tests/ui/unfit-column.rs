use keyset_core::*;

#[derive(Keyset)]
#[keyset(columns(tags, b))] // mistake
#[keyset(name = Collated, columns(b), collation(locale = "en"))] // mistake
struct Row {
    _id: String,
    tags: Vec<i32>,
    b: String,
}

fn main() {}
