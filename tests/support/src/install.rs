//! Finds MongoDB's programs, and installs them if need be.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

/// Installs with `py-rattler`, where there is no conda tool.
const RATTLER: &str = "
import asyncio, os, sys
from rattler import VirtualPackage, install, solve
async def main():
    records = await solve(['conda-forge'], [sys.argv[2]], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=False)
asyncio.run(main())
os._exit(0)
";

/// `mongod` or `mongos`: from `PATH`, or else from conda-forge, installed once under `target/`.
/// `KEYSET_MONGODB=7.0` asks for that version of conda-forge's.
pub(crate) fn program(name: &str) -> Result<PathBuf, String> {
    let version = env::var("KEYSET_MONGODB").ok();
    if let Some(found) = on_path(name).filter(|_| version.is_none()) {
        return Ok(found);
    }
    let installed = install(version.as_deref().unwrap_or("8.0")).map_err(|cause| {
        format!(
            "cannot get a MongoDB server: {cause}\nAny one of these gives it one:\n  \
             - set MONGODB_URI to a replica set\n  \
             - put `mongod` on PATH\n  \
             - put `micromamba` or `conda` on PATH, to install conda-forge's `mongodb`\n  \
             - put `python3` with `pip` on PATH, to install the same with `py-rattler`"
        )
    });
    Ok(installed?.join("bin").join(name))
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn install(version: &str) -> io::Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the workspace");
    let home = workspace.join("target/mongodb");
    fs::create_dir_all(&home)?;
    // Test processes run side by side. One installs, and the others wait here.
    let lock = File::create(home.join("lock"))?;
    lock.lock()?;
    let prefix = home.join(version);
    let done = prefix.join("installed");
    if done.exists() {
        return Ok(prefix);
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }

    let package = format!("mongodb={version}");
    if let Some(tool) = on_path("micromamba").or_else(|| on_path("conda")) {
        say(&format!("Installing MongoDB {version} from conda-forge into {}, once.", prefix.display()));
        let channel = ["--override-channels", "--channel", "conda-forge"];
        run(Command::new(tool)
            .args(["create", "--yes", "--quiet", "--prefix"])
            .arg(&prefix)
            .args(channel)
            .arg(package))?;
    } else {
        say(&format!(
            "Installing MongoDB {version} from conda-forge into {} with py-rattler, once.",
            prefix.display()
        ));
        let rattler = home.join("py-rattler");
        run(Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--upgrade", "--target"])
            .arg(&rattler)
            .arg("py-rattler"))?;
        run(Command::new("python3")
            .env("PYTHONPATH", rattler)
            .args(["-c", RATTLER])
            .arg(&prefix)
            .arg(package))?;
    }
    File::create(done)?;
    Ok(prefix)
}

/// Writes past the test harness, which holds back what `eprintln!` prints.
fn say(message: &str) {
    let _ = io::Write::write_all(&mut io::stderr(), format!("{message}\n").as_bytes());
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| io::Error::other(format!("cannot run `{program}`: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("`{program}` failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}
