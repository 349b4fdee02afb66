use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(name = A, rank(b), _id)] // mistake
#[keyset(name = B, rank(b, []), _id)] // mistake
#[keyset(name = C, rank(b, ["x", "y", "x"]), _id)] // mistake
#[keyset(name = D, rank(b, "x", "y"), _id)] // mistake
#[keyset(name = E, rank(b, ["x"]))] // mistake
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {}
