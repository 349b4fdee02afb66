//! One server process, which cannot outlive the process that started it.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::install;

/// Runs a program until standard input closes, then kills it and removes its folder. The kernel
/// closes that pipe however the parent ends: by a panic, Ctrl-C or `kill -9`.
const WATCHDOG: &str = r#"
folder=$1; shift
ulimit -n "$(ulimit -Hn)"
"$@" </dev/null >"$folder/log" 2>&1 &
read -r _
kill -9 $!; wait $!
rm -rf "$folder"
"#;

pub(crate) struct Process {
    watchdog: Child,
    pub(crate) address: String,
}

impl Process {
    /// Starts `mongod` or `mongos` on a free loopback port, and waits until it listens.
    pub(crate) async fn start(name: &str, arguments: &[&str]) -> Self {
        let program = install::program(name).unwrap_or_else(|message| panic!("{message}"));
        let mut log = String::new();
        // Another process may take the port between our look and the server's.
        for _ in 0..5 {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|free| free.local_addr())
                .expect("a free port")
                .port();
            let folder =
                tempfile::Builder::new().prefix("keyset-").tempdir().expect("a temporary folder").keep();
            let mut command = Command::new("sh");
            command.args(["-c", WATCHDOG, "sh"]).arg(&folder).arg(&program).args(arguments);
            command.args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &port.to_string()]);
            command.args([
                "--setParameter",
                "enableTestCommands=1",
                "--setParameter",
                "diagnosticDataCollectionEnabled=false",
            ]);
            if name == "mongod" {
                command.arg("--dbpath").arg(&folder);
            }
            // In a group of its own, the watchdog does not get the terminal's Ctrl-C.
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            let process =
                Self { watchdog: command.spawn().expect("`sh`"), address: format!("127.0.0.1:{port}") };

            let started = Instant::now();
            while started.elapsed() < Duration::from_mins(1) {
                tokio::time::sleep(Duration::from_millis(20)).await;
                log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
                if log.contains("Waiting for connections") {
                    return process;
                }
                // The server logs in JSON, so anything else is the shell or the loader refusing it.
                if log.contains("Shutting down") || log.starts_with(|first| first != '{') {
                    break;
                }
            }
            if !log.contains("Address already in use") {
                break;
            }
        }
        let last: Vec<_> = log.lines().filter(|line| !line.contains(r#""s":"I""#)).take(10).collect();
        panic!(
            "{} did not start; set MONGODB_URI to use another server:\n{}",
            program.display(),
            last.join("\n")
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        let _ = self.watchdog.wait();
    }
}
