use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(name = A, b, _id, partial(a))] // mistake
#[keyset(name = B, b, _id, partial(a > 1))] // mistake
#[keyset(name = C, b, _id, partial(c = 1))] // mistake
#[keyset(name = D, b, _id, partial(a = 1, a = 2))] // mistake
#[keyset(name = E, b, _id, partial(a == 1))] // mistake
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {}
