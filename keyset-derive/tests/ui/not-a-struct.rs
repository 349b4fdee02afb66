use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id)]
enum Either { A } // mistake

#[derive(Keyset)]
#[keyset(_id)]
struct Pair(i32, i32); // mistake

#[derive(Keyset)]
#[keyset(_id)]
union Bits { a: i32 } // mistake

fn main() {}
