use keyset_core::*;

#[derive(Keyset)]
#[keyset(nulls_last(a), _id)]
#[keyset(name = Ranked, rank(b, ["x"]), _id)]
#[keyset(name = Natural, desc(nulls_last(a)), _id)]
struct Row {
    _id: i32,
    a: Option<i32>,
    b: String,
}

fn main() {
    let _ = Row::sort(); // mistake
    let _ = Ranked::sort(); // mistake
    let _ = Natural::sort();
}
