//! Runs the examples as a user would.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::common::output;

fn example(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(["run", "--quiet", "--example", name]).env("MONGODB_URI", keyset_support::uri());
    command
}

#[test]
#[ignore = "slow: runs cargo"]
fn each_example_prints_its_point() {
    let points = [
        ("bookstore", "Page 2 by skip repeats #1\n  filsafat | Filsafat Ilmu (#1)\n"),
        ("bookstore", "Keys examined for page 3: keyset 5, skip 12"),
        ("filtered", "Rp 345000 | Atomic Habits | Jakarta\nRp 210000"),
        ("newest", "page 5: [30, 29, 28, 27, 26]\npage 3: [40, 39, 38, 37, 36]\nlast page: [5, 4, 3, 2, 1]"),
        ("pieces", "[9, 11, 10, 12], up to PenjualanKey"),
        ("orders", "Large order #2: Rp310000\nLarge order #4: Rp520000\n"),
    ];
    for (name, point) in points {
        let printed = output(&mut example(name));
        assert!(printed.contains(point), "{printed}");
    }
}

fn exported_ids(folder: &Path) -> Vec<i64> {
    let parts = (0..4)
        .map(|part| std::fs::read_to_string(folder.join(format!("part-{part}.jsonl"))).unwrap_or_default());
    let id = |line: &str| serde_json::from_str::<serde_json::Value>(line).ok()?["_id"].as_i64();
    parts.collect::<String>().lines().map(|line| id(line).unwrap_or(0)).collect()
}

/// Starts `export`, and returns once it has saved the progress of some rows.
fn start_export(export: &mut Command, directory: &Path) -> Child {
    let mut child = export.arg(directory).stdout(Stdio::null()).spawn().unwrap();
    let has_cursor = |progress: String| {
        serde_json::from_str::<serde_json::Value>(&progress).unwrap()["cursor"].is_string()
    };
    while !std::fs::read_to_string(directory.join("part-0.progress")).is_ok_and(has_cursor) {
        assert!(child.try_wait().unwrap().is_none(), "the export ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    child
}

/// Kills `export` part of the way through, runs it again to the end, and returns what that run prints.
fn kill_and_rerun(mut export: Child, directory: &Path) -> String {
    export.kill().unwrap();
    export.wait().unwrap();
    assert!((1..200_000).contains(&exported_ids(directory).len()));
    let printed = output(example("export").arg(directory));
    assert!(exported_ids(directory).into_iter().eq(1..=200_000));
    printed
}

#[test]
#[ignore = "slow: runs cargo"]
fn a_killed_export_resumes() {
    let directory = tempfile::tempdir().unwrap();
    let export = start_export(&mut example("export"), directory.path());
    assert!(kill_and_rerun(export, directory.path()).starts_with("Resuming the last export.\n200000 rows"));
}

#[test]
#[ignore = "slow: runs cargo"]
fn a_killed_export_leaves_no_server_behind_and_starts_again_on_another() {
    let (directory, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let export = start_export(
        example("export").env_remove("MONGODB_URI").env("TMPDIR", scratch.path()),
        directory.path(),
    );
    // The server's directory is removed only after the server has ended.
    let count_servers = || scratch.path().read_dir().unwrap().count();
    assert_eq!(count_servers(), 1);
    assert!(kill_and_rerun(export, directory.path()).starts_with("200000 rows"));
    assert_eq!(count_servers(), 0);
}
