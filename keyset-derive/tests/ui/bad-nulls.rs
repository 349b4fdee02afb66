use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(name = A, nulls_last(desc(a)), _id)] // mistake
#[keyset(name = B, nulls_last(a, b), _id)] // mistake
#[keyset(name = C, nulls_first(), _id)] // mistake
#[keyset(name = D, desc(null_last(a)), _id)] // mistake
#[keyset(name = E, nulls_last(c), _id)] // mistake
#[keyset(name = F, nulls_last(rank(b, ["x"])), _id)] // mistake
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {}
