fn first(rows: keyset_core::Pager<std::time::Duration>) {
    let _ = rows.page(); // mistake
}

fn main() {}
