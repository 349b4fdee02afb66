//! Each mistake gives one message, on the user's own token. `TRYBUILD=overwrite` accepts a change.

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");

    for case in std::fs::read_dir("tests/ui").unwrap().map(|entry| entry.unwrap().path()) {
        if case.extension().is_some_and(|extension| extension == "stderr") {
            let mistakes =
                std::fs::read_to_string(case.with_extension("rs")).unwrap().matches("// mistake").count();
            let messages = std::fs::read_to_string(&case)
                .unwrap()
                .lines()
                .filter(|line| line.starts_with("error"))
                .count();
            assert_eq!(messages, mistakes, "{}", case.display());
        }
    }
}
