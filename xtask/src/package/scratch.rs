//! A clone of one commit outside the checkout, and one target folder for all that is built from it.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::process::{cargo, output, run};
use crate::workspace::{self, Workspace};

/// A clone has the workspace's profile and a package has none. These make the two the same, so that
/// they share their dependencies' builds.
const PROFILE: &[&str] = &[
    "profile.dev.debug=false",
    "profile.dev.package.rten.overflow-checks=false",
    "profile.dev.package.rten-gemm.debug-assertions=false",
    "profile.dev.package.rten-gemm.opt-level=2",
];

/// A file that tells this task's target folders from any other.
const MARK: &str = ".opdock-package";

pub struct Scratch {
    /// The clone.
    pub source: PathBuf,
    /// The clone's workspace.
    pub workspace: Workspace,
    pub target: PathBuf,
    dir: PathBuf,
    _temporary: Option<TempDir>,
}

impl Scratch {
    pub fn new(keep_in: Option<&Path>, rev: &str) -> Result<Self> {
        let (root, temporary) = match keep_in {
            Some(root) => (path::absolute(root)?, None),
            None => {
                let temporary = TempDir::with_prefix("opdock-package-")?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        fs::create_dir_all(&root)?;
        ensure!(
            !fs::canonicalize(&root)?.starts_with(fs::canonicalize(workspace::root())?),
            "{} is inside the checkout",
            root.display()
        );
        let commit = output(
            git(workspace::root())
                .args(["rev-parse", "--verify", "--short=12"])
                .arg(format!("{rev}^{{commit}}")),
        )?;
        eprintln!("checking commit {commit} in {}", root.display());

        // Cargo unpacks a package that it verifies against only once for each path of the target
        // folder, and would go on using an earlier commit's. So the folder moves with the commit.
        let dir = root.join(format!("opdock-{commit}"));
        let target = dir.join("target");
        fs::create_dir_all(&dir)?;
        for entry in fs::read_dir(&root)? {
            let earlier = entry?.path().join("target");
            if earlier.join(MARK).exists() && !target.exists() {
                fs::rename(earlier, &target)?;
            }
        }
        fs::create_dir_all(&target)?;
        fs::write(target.join(MARK), "")?;

        let source = dir.join("opdock");
        if !source.exists() {
            run(git(&dir)
                .args(["clone", "--quiet", "--no-checkout"])
                .args([workspace::root(), &source]))?;
        }
        run(git(&source).args(["checkout", "--quiet", "-B", "main", &commit]))?;
        Ok(Self {
            workspace: Workspace::read_at(&source)?,
            source,
            target,
            dir,
            _temporary: temporary,
        })
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.source.display())
    }

    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.dir.join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        Ok(folder)
    }

    pub fn cargo(&self, dir: &Path, subcommand: &str) -> Command {
        let mut command = cargo();
        command
            .current_dir(dir)
            .env("CARGO_TARGET_DIR", &self.target)
            .env("CARGO_BUILD_BUILD_DIR", &self.target)
            .env("CARGO_INCREMENTAL", "0")
            .arg(subcommand)
            .args(PROFILE.iter().flat_map(|setting| ["--config", setting]));
        command
    }

    /// `cargo package` for the whole workspace, which unlike `cargo publish` includes the fixtures.
    pub fn package(&self) -> Command {
        let mut command = self.cargo(&self.source, "package");
        command.args(["--workspace", "--locked"]);
        command
    }

    /// Each part has its own copy of the sources, and a `cdylib`'s files have one name for all copies.
    pub fn forget_own_builds(&self) -> Result<()> {
        let shipped = self.workspace.shipped();
        output(
            self.cargo(&self.source, "clean")
                .args(shipped.flat_map(|package| ["--package", &package.name])),
        )
        .map(drop)
    }
}

fn git(dir: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(dir);
    command
}
