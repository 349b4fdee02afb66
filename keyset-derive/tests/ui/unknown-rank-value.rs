use keyset_core::*;

#[derive(serde::Serialize, serde::Deserialize)]
enum Level {
    High,
    Low,
}

struct Opaque(i32);

#[derive(Keyset)]
#[keyset(rank(level, [High, Lwo]), _id)] // mistake
#[keyset(name = A, rank(_id, [Opaque(1)]), unique = true)] // mistake
struct Row {
    _id: i32,
    level: Level,
}

fn main() {}
