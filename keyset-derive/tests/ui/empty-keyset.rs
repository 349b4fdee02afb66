use keyset_core::*;

#[derive(Keyset)]
#[keyset()] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {
    let _: Option<RowCursor> = None;
    let _ = Row::sort();
}
