//! Wraps each Rust block of the README and the docs in the macro `snippet!`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in std::fs::read_dir("../../docs")? {
        pages.extend(
            Some(entry?.path()).filter(|path| path.extension().is_some_and(|extension| extension == "md")),
        );
    }
    let mut code = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        for (number, block) in std::fs::read_to_string(&page)?.split("```rust\n").skip(1).enumerate() {
            let (block, _) = block.split_once("```").ok_or("a block does not end")?;
            writeln!(
                code,
                "snippet!({name}_{number}, sales, db, page, a, b, token, saved, checkpoint, {{\n{block}}});"
            )?;
        }
    }
    assert!(!code.is_empty(), "the docs have no Rust");
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("snippets.rs"), code)?)
}
