use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(name = A, columns())] // mistake
#[keyset(name = B, columns(a, desc(b)))] // mistake
#[keyset(name = C, columns(a, b), _id)] // mistake
#[keyset(name = D, columns(a, b, a))] // mistake
#[keyset(name = E, prefix(a), columns(a, b))] // mistake
#[keyset(name = F, columns(a, b), max_columns = 0)] // mistake
#[keyset(name = G, a, _id, max_columns = 2)] // mistake
#[keyset(name = H, columns(a, b), unique = true)] // mistake
#[keyset(name = I, columns(a, c))] // mistake
#[keyset(columns(a))]
#[keyset(columns(b))] // mistake
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {}
