use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id, private = true)] // mistake
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {}
