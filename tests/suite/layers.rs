//! Each module of keyset-core imports only from the modules that `lib.rs` declares before it.

use std::fs;
use std::path::{Path, PathBuf};

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_source_files(&entry.unwrap().path())).collect(),
        Err(_) if path.with_extension("rs").is_file() => vec![path.with_extension("rs")],
        Err(_) => Vec::new(),
    }
}

/// The first segment of each `crate::` path in the code of `file`. A macro's `$crate::` paths are in its caller's code.
fn list_imported_modules(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap().replace("$crate::", "");
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths
        .map(|path| path.chars().take_while(|next| next.is_alphanumeric() || *next == '_').collect())
        .collect()
}

#[test]
fn each_module_imports_only_from_those_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("keyset-core/src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let modules: Vec<_> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(modules[0], "error");
    for (index, module) in modules.iter().enumerate() {
        let files = list_source_files(&source.join(module));
        assert!(!files.is_empty(), "`{module}` has no source file");
        for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
            for imported in list_imported_modules(file) {
                assert!(
                    modules[..=index].contains(&&*imported),
                    "{} imports `crate::{imported}`",
                    file.display()
                );
            }
        }
    }
}
