//! Installing pinned packages and files through each registry's own client.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::Setup;
use crate::process::{output, run};

/// A Python virtual environment.
#[derive(Debug)]
pub struct Python {
    /// Its interpreter.
    pub interpreter: PathBuf,
    /// The folder into which its packages are unpacked.
    pub site_packages: PathBuf,
}

/// One file of a model on the Hugging Face hub.
#[derive(Debug)]
pub struct HubFile {
    /// Such as `Xenova/all-MiniLM-L6-v2`.
    pub repository: &'static str,
    /// The file's path in the repository.
    pub path: &'static str,
    /// Its SHA-256, in lowercase hexadecimal.
    pub sha256: &'static str,
}

impl Setup {
    /// A virtual environment with PyPI's `name==version` wheels. An entry may also be an option
    /// for pip, such as `--no-deps`.
    pub fn pypi(&self, name: &str, requirements: &[&str]) -> Result<Python> {
        let unpinned = requirements
            .iter()
            .find(|entry| !entry.starts_with('-') && !entry.contains("=="));
        ensure!(unpinned.is_none(), "{unpinned:?} has no `==VERSION`");
        let (system, inside) = if cfg!(windows) {
            ("python", "Scripts/python.exe")
        } else {
            ("python3", "bin/python")
        };
        let dir = self.cached(name, requirements, |dir| {
            install(Command::new(system).args(["-m", "venv"]).arg(dir))?;
            install(
                Command::new(dir.join(inside))
                    .args([
                        "-m",
                        "pip",
                        "install",
                        "--quiet",
                        "--no-compile",
                        "--only-binary",
                        ":all:",
                    ])
                    .args(requirements),
            )
        })?;
        let interpreter = dir.join(inside);
        let query = "import sysconfig; print(sysconfig.get_path('platlib'))";
        let site_packages = output(Command::new(&interpreter).args(["-c", query]))?.into();
        Ok(Python {
            interpreter,
            site_packages,
        })
    }

    /// The prefix of an environment with conda-forge's `name=version` packages. An entry may also
    /// be an option for micromamba, such as `--no-deps`.
    pub fn conda(&self, name: &str, specs: &[&str]) -> Result<PathBuf> {
        let unpinned = specs
            .iter()
            .find(|entry| !entry.starts_with('-') && !entry.contains('='));
        ensure!(unpinned.is_none(), "{unpinned:?} has no `=VERSION`");
        let dir = self.cached(name, specs, |dir| {
            install(
                Command::new("micromamba")
                    .args([
                        "create",
                        "--yes",
                        "--quiet",
                        "--override-channels",
                        "--channel",
                        "conda-forge",
                    ])
                    .arg("--prefix")
                    .arg(dir.join("env"))
                    .args(specs),
            )
        })?;
        Ok(dir.join("env"))
    }

    /// A folder into which Debian packages are unpacked as into `/`, with those of their
    /// dependencies that the system lacks. It needs no root and changes nothing outside.
    pub fn debian(&self, name: &str, packages: &[&str]) -> Result<PathBuf> {
        self.cached(name, packages, |dir| {
            let plan = output(
                Command::new("apt-get")
                    .args(["--simulate", "--no-install-recommends", "install"])
                    .args(packages),
            )?;
            // An upgrade is `Inst NAME [OLD] (NEW)`. Unpacking one would mix two versions of, say,
            // the C library's headers.
            let lacking = plan.lines().filter_map(|line| {
                let (name, versions) = line.strip_prefix("Inst ")?.split_once(' ')?;
                versions.starts_with('(').then_some(name)
            });
            unpack(dir, &[], packages.iter().copied().chain(lacking))
        })
    }

    /// As [`debian`](Self::debian), but from another release, such as `trixie`, and with no
    /// dependencies. They come from the mirror that the system uses.
    pub fn debian_release(&self, name: &str, release: &str, packages: &[&str]) -> Result<PathBuf> {
        self.cached(name, &[&[release], packages].concat(), |dir| {
            let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
            let mirrors = output(Command::new("apt-get").args(query))?;
            let mirror = mirrors.lines().next().context("apt has no Debian mirror")?;
            let apt = tempfile::tempdir_in(dir)?;
            let list = apt.path().join("sources.list");
            let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
            fs::write(
                &list,
                format!("deb [signed-by={keys}] {mirror} {release} main\n"),
            )?;
            fs::create_dir_all(apt.path().join("lists/partial"))?;
            let options = [
                format!("-oDir::Etc::SourceList={}", list.display()),
                "-oDir::Etc::SourceParts=-".to_owned(),
                format!("-oDir::State::Lists={}/lists", apt.path().display()),
                format!("-oDir::Cache={}", apt.path().display()),
            ];
            install(
                Command::new("apt-get")
                    .args(&options)
                    .args(["--quiet", "update"]),
            )?;
            unpack(dir, &options, packages.iter().copied())
        })
    }

    /// A folder with the files of one wheel for another platform, such as `win_amd64`.
    pub fn foreign_wheel(&self, name: &str, platform: &str, requirement: &str) -> Result<PathBuf> {
        self.cached(name, &[platform, requirement], |dir| {
            let pip = self.pypi("pip", &["pip==25.2"])?;
            install(
                Command::new(pip.interpreter)
                    .args([
                        "-m",
                        "pip",
                        "install",
                        "--quiet",
                        "--no-compile",
                        "--no-deps",
                    ])
                    .args([
                        "--python-version",
                        "3.12",
                        "--platform",
                        platform,
                        "--target",
                    ])
                    .arg(dir)
                    .arg(requirement),
            )
        })
    }

    /// The path of a downloaded file whose checksum is right.
    pub fn hub_file(&self, file: &HubFile) -> Result<PathBuf> {
        let HubFile {
            repository,
            path,
            sha256,
        } = *file;
        let dir = self.cached("model", &[repository, path, sha256], |dir| {
            let client = self.pypi("hub-client", &["huggingface_hub==2.8.0"])?;
            let download = "import sys, huggingface_hub as hub; \
                hub.hf_hub_download(sys.argv[1], sys.argv[2], local_dir=sys.argv[3])";
            install(
                Command::new(client.interpreter)
                    .args(["-c", download, repository, path])
                    .arg(dir)
                    .env("HF_HUB_DISABLE_TELEMETRY", "1"),
            )?;
            let found = hex_digest(&fs::read(dir.join(path))?);
            ensure!(
                found == sha256,
                "{path} of {repository} has SHA-256 {found}, not {sha256}"
            );
            Ok(())
        })?;
        Ok(dir.join(path))
    }

    /// A folder that `fill` fills once for each `name` and `key`. An interrupted attempt is
    /// thrown away, and a second process waits for the first.
    pub fn cached(
        &self,
        name: &str,
        key: &[impl AsRef<OsStr>],
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let key: Vec<_> = key
            .iter()
            .map(|part| part.as_ref().as_encoded_bytes())
            .collect();
        let stem = format!("{name}-{}", &hex_digest(&key.join(&0))[..8]);
        fs::create_dir_all(&self.root)?;
        let lock = File::create(self.root.join(format!("{stem}.lock")))?;
        lock.lock()?;

        let dir = self.root.join(stem);
        let done = dir.join(".complete");
        if !done.exists() {
            if dir.exists() {
                fs::remove_dir_all(&dir)?;
            }
            fs::create_dir(&dir)?;
            fill(&dir).with_context(|| format!("cannot fill {}", dir.display()))?;
            File::create(done)?;
        }
        Ok(dir)
    }
}

/// Downloads Debian packages with these options for apt, and unpacks them in `dir`.
fn unpack<'a>(
    dir: &Path,
    options: &[String],
    packages: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let archives = tempfile::tempdir_in(dir)?;
    install(
        Command::new("apt-get")
            .args(options)
            .args(["--quiet", "download"])
            .args(packages)
            .current_dir(&archives),
    )?;
    for archive in fs::read_dir(&archives)? {
        install(
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(archive?.path())
                .arg(dir),
        )?;
    }
    Ok(())
}

/// Runs an installer with its chatter on stderr, as `--env` needs stdout for itself.
fn install(command: &mut Command) -> Result<()> {
    run(command.stdout(io::stderr()))
}

fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_filled_once_for_each_key_and_afresh_after_a_failure() {
        let root = tempfile::tempdir().unwrap();
        let setup = Setup {
            root: root.path().to_owned(),
            variables: Vec::new(),
        };
        let half_done = setup.cached("x", &["1"], |dir| {
            fs::write(dir.join("partial"), "")?;
            anyhow::bail!("interrupted")
        });
        assert!(half_done.is_err());

        let first = setup.cached("x", &["1"], |_| Ok(())).unwrap();
        assert!(!first.join("partial").exists());
        assert_eq!(
            setup
                .cached("x", &["1"], |_| panic!("filled twice"))
                .unwrap(),
            first
        );
        assert_ne!(setup.cached("x", &["2"], |_| Ok(())).unwrap(), first);
    }
}
