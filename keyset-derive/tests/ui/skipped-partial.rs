use keyset_core::*;

#[derive(Keyset)]
#[keyset(_id, partial(deleted = false))] // mistake
#[keyset(name = Unowned, _id, partial(owner = None))]
struct Row {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<i32>,
}

fn main() {}
