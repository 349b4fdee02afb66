use keyset_core::*;

#[derive(serde::Deserialize)]
enum Priority {
    High,
}

#[derive(Keyset)]
#[keyset(_id)]
#[keyset(name = Priority, priority, _id)] // mistake
#[keyset(name = Row, desc(_id))] // mistake
#[keyset(name = RowSort, desc(priority), _id)] // mistake
#[keyset(name = New, desc(priority, _id))]
#[keyset(name = NewCursor, priority, desc(_id))] // mistake
struct Row {
    _id: i32,
    priority: Option<Priority>,
}

fn main() {}
