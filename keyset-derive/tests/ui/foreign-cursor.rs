use keyset_core::*;

#[derive(Keyset)]
#[keyset(kategori, _id)]
#[keyset(name = Newest, desc(_id))]
struct Row {
    _id: i32,
    kategori: String,
}

#[derive(Keyset)]
#[keyset(_id)]
struct Other {
    _id: i32,
    kategori: String,
}

fn page(rows: Pager<Row>, newest: NewestCursor, other: Option<OtherCursor>) {
    let _ = rows.page().after(newest); // mistake
    let _ = rows.page().before(other); // mistake
    let _ = rows.page_by(OtherOrder); // mistake
}

fn main() {}
