use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategory, _id)] // mistake
#[keyset(name = Far, price, _id)] // mistake
struct Row {
    _id: i32,
    kategori: String,
}

fn main() {
    let _: Option<RowCursor> = None;
    let _ = Row::sort();
}
