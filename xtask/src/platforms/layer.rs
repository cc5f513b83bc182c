//! A platform's files, laid over `/usr` and `/etc` for one command and its children.
//!
//! Loaders, libraries and compilers are then where they would be on a machine that had them
//! installed. The mounts are in a private namespace, so they need no root and nobody else sees them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{quoted, run, write_script};

pub(super) struct Layer {
    /// The folder of all platforms.
    parent: PathBuf,
    dir: PathBuf,
    /// The folders to lay over `/usr`, uppermost first.
    usr: Vec<PathBuf>,
    /// Shell commands for when the files are in place.
    commands: Vec<String>,
    /// The start of the command line that runs one of the platform's programs.
    emulator: &'static str,
}

impl Layer {
    /// An empty layer in `parent/name`. It is cheap, so it is made afresh on each run.
    pub fn new(name: &str, parent: &Path) -> Result<Self> {
        let dir = parent.join(name);
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        for folder in ["usr", "etc"] {
            fs::create_dir_all(dir.join(folder))?;
        }
        Ok(Self {
            parent: parent.to_owned(),
            usr: vec![dir.join("usr")],
            dir,
            commands: Vec::new(),
            emulator: "",
        })
    }

    /// Where the file is kept that will be seen at `/name`. Its folder is created.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().expect("it is in the layer"))?;
        Ok(path)
    }

    /// Adds Debian packages that were unpacked in `root`.
    pub fn add_packages(&mut self, root: &Path) -> Result<()> {
        self.usr.push(root.join("usr"));
        // On the system, `/lib` is a link to `/usr/lib`.
        for (from, to) in [("lib", "usr/lib"), ("etc", "etc")] {
            if root.join(from).exists() {
                self.add_folder(&root.join(from), to)?;
            }
        }
        Ok(())
    }

    /// Adds what is in a folder, at `/name`.
    pub fn add_folder(&self, folder: &Path, name: &str) -> Result<()> {
        run(Command::new("cp")
            .args(["--archive", "--link", "--no-target-directory"])
            .args([folder, &self.path(name)?]))
    }

    /// Adds a symbolic link.
    pub fn add_link(&self, name: &str, target: impl AsRef<Path>) -> Result<()> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;
        Ok(symlink(target, self.path(name)?)?)
    }

    /// Adds a shell script to the `PATH`.
    pub fn add_program(&self, name: &str, script: &str) -> Result<()> {
        write_script(&self.path(&format!("usr/local/bin/{name}"))?, script)
    }

    /// Sets a variable for what runs in the layer.
    pub fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.on_entry(format!("export {name}={}", quoted(value.as_ref())));
    }

    /// Runs a shell command on each entry, as the namespace's root.
    pub fn on_entry(&mut self, command: String) {
        self.commands.push(command);
    }

    /// Has the runner start programs through this command.
    pub fn emulate_with(&mut self, command: &'static str) {
        self.emulator = command;
    }

    /// Writes a script that works outside the layer too. Its path, on which cargo's builds depend,
    /// is the same whichever platform asks.
    pub fn write_tool(&self, name: &str, script: &str) -> Result<PathBuf> {
        let path = self.parent.join(name);
        write_script(&path, script)?;
        Ok(path)
    }

    /// Writes the script that runs a command in the layer, as an ordinary user.
    pub fn entrance(&self) -> Result<PathBuf> {
        let overlay = |folders: &[PathBuf], over: &str| {
            let folders: Vec<_> = folders.iter().map(quoted).collect();
            let folders = folders.join(":");
            format!("mount -t overlay -o lowerdir={folders}:{over} overlay {over}")
        };
        let (dir, commands) = (quoted(&self.dir), self.commands.join("\n"));
        let (usr, etc) = (
            overlay(&self.usr, "/usr"),
            overlay(&[self.dir.join("etc")], "/etc"),
        );
        let script = format!(
            r#"set -e
[ "$OPDOCK_LAYER" != {dir} ] || exec "$@"
[ "$1" = --unshared ] || exec unshare --map-root-user --mount "$0" --unshared "$@"
shift
export OPDOCK_LAYER={dir}
{usr}
{etc}
{commands}
exec unshare --map-user=65534 --map-group=65534 "$@""#
        );
        let path = self.dir.join("enter");
        write_script(&path, &script)?;
        Ok(path)
    }

    /// Writes the script that runs one of the platform's programs.
    pub fn finish(self) -> Result<PathBuf> {
        let path = self.dir.join("run");
        let enter = quoted(&self.entrance()?);
        write_script(&path, &format!(r#"exec {enter} {} "$@""#, self.emulator))?;
        Ok(path)
    }
}
