use keyset_core::*;

#[derive(Keyset)]
#[keyset(tags, _id)] // mistake
struct Row<T> {
    tags: Vec<T>,
}

fn main() {}
