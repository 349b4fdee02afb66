use keyset_core::*;

#[derive(Keyset)]
struct Row { _id: i32 } // mistake

fn main() {
    let _: Option<RowCursor> = None;
    let _ = Row::sort();
}
