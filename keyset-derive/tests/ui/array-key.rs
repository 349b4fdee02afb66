use keyset_core::*;

type Tags = Option<Vec<String>>;

#[derive(Keyset)]
#[keyset(tags, _id)] // mistake
#[keyset(name = Set, set, _id)] // mistake
#[keyset(name = Map, map, _id)] // mistake
struct Row {
    tags: Tags,
    set: std::collections::BTreeSet<i32>,
    map: std::collections::HashMap<String, i32>,
}

fn main() {}
