//! A new project pages the bookstore with only what the README says.

use std::path::Path;
use std::process::Command;

use keyset_support::Deployment;

use crate::common::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn block(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../README.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_readmes_compile_error_is_the_real_one() {
    let real = include_str!("../../keyset-derive/tests/ui/no-tiebreaker.stderr");
    assert!(real.lines().take(2).eq(block("text").lines().take(2)));
}

#[tokio::test]
#[ignore = "slow: builds another project"]
async fn the_readmes_program_runs_from_the_packages_and_from_git() {
    let server = Deployment::standalone(&[]).await;
    let sales = server.admin().await.client().database("toko_buku").collection::<Document>("penjualan");
    bookstore::load(&sales, bookstore::sales()).await;
    let target = Path::new(ROOT).join("target/outside");
    let cargo = |folder: &Path, arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(arguments)
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        output(cargo.env("MONGODB_URI", server.uri()))
    };

    let outside = tempfile::tempdir().unwrap();
    cargo(
        Path::new(ROOT),
        &[
            "package",
            "--allow-dirty",
            "--no-verify",
            "--package",
            "keyset-derive",
            "--package",
            "keyset-core",
        ],
    );
    let mut packaged = format!("{}[patch.crates-io]\n", block("toml"));
    for name in ["keyset-core", "keyset-derive"] {
        let archive = target.join(format!("package/{name}-{VERSION}.crate"));
        // `-m` dates the files now, so that cargo does not take them for the ones it built before.
        output(Command::new("tar").arg("-xmf").arg(archive).current_dir(&outside));
        assert!(
            ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]
                .iter()
                .all(|file| outside.path().join(format!("{name}-{VERSION}/{file}")).is_file())
        );
        packaged.extend([name, " = { path = \"../", name, "-", VERSION, "\" }\n"]);
    }
    // A repository of its own, since this one may be a shallow clone.
    let repository = outside.path().join("keyset");
    output(
        Command::new("git")
            .arg("checkout-index")
            .arg("--all")
            .arg(format!("--prefix={}/", repository.display()))
            .current_dir(ROOT),
    );
    let commit =
        "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test";
    output(Command::new("sh").args(["-c", commit]).current_dir(&repository));
    let source = format!(r#"keyset-core = {{ git = "file://{}" }}"#, repository.display());
    let from_git = block("toml").replace(r#"keyset-core = "0.3""#, &source);

    for (name, dependencies) in [("packaged", packaged), ("from-git", from_git)] {
        let project = outside.path().join(name);
        std::fs::create_dir_all(project.join("src")).unwrap();
        std::fs::write(
            project.join("Cargo.toml"),
            format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n{dependencies}"),
        )
        .unwrap();
        std::fs::write(project.join("src/main.rs"), block("rust")).unwrap();
        let printed = cargo(&project, &["run", "--quiet"]);
        let ids = printed
            .lines()
            .map(|line| line.rsplit_once('#').unwrap().1.trim_end_matches(')').parse::<i32>().unwrap());
        assert!(ids.eq([7, 2, 5, 1, 4, 3, 6, 8, 9, 11, 10, 12]), "{printed}");
    }
}
