//! Why this process cannot reach a GPU that the machine has, from Linux's device files.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// `EPERM`, which a control group's device rules give, where a file's mode gives `EACCES`.
const NOT_PERMITTED: i32 = 1;

/// How a vendor's library reaches its kernel driver.
#[derive(Debug, Clone, Copy)]
pub struct DeviceFiles {
    /// The kernel module. A container sees the host's in `/sys/module`.
    pub module: &'static str,
    /// The files that every process must open.
    pub control: &'static [&'static str],
    /// The folder of each GPU's own file, and what comes before its number.
    pub numbered: (&'static str, &'static str),
    /// The group that usually owns them.
    pub group: &'static str,
    /// The options of `docker run` that pass them in.
    pub docker: &'static str,
    /// How to create them outside a container.
    pub create: &'static str,
}

impl DeviceFiles {
    /// What keeps this process from the GPU, with a `help:` line, if the files show it.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let open = |path: &Path| OpenOptions::new().read(true).write(true).open(path);
        cfg!(target_os = "linux")
            .then(|| self.obstacle_in(Path::new("/"), |p| open(p).map(drop)))?
    }

    fn obstacle_in(&self, root: &Path, open: impl Fn(&Path) -> io::Result<()>) -> Option<String> {
        let Self {
            module,
            group,
            docker,
            create,
            ..
        } = self;
        let has_module = root.join("sys/module").join(module).exists();
        let in_container = [
            ".dockerenv",
            "run/.containerenv",
            "run/secrets/kubernetes.io",
        ];
        let in_container = in_container.iter().any(|mark| root.join(mark).exists());
        let explain = |file: &Path| {
            let error = open(&root.join(file)).err()?;
            let file = format!("/{}", file.display());
            let (cause, help) = match error.kind() {
                ErrorKind::NotFound if has_module => (
                    format!("the {module} module is loaded, but {file} does not exist"),
                    match in_container {
                        true => format!("start the container with `{docker}`"),
                        false => (*create).to_owned(),
                    },
                ),
                _ if error.raw_os_error() == Some(NOT_PERMITTED) => (
                    format!("a control group or a sandbox forbids opening {file}"),
                    match in_container {
                        true => format!("start the container again, with `{docker}`"),
                        false => "ask for a GPU in the job's or the service's settings".to_owned(),
                    },
                ),
                ErrorKind::PermissionDenied => (
                    format!("this user may not open {file}"),
                    match in_container {
                        true => format!(
                            "start the container with `--group-add` and the number of the file's \
                             group, usually the host's `{group}`"
                        ),
                        false => format!(
                            "add the user to the file's group, usually `{group}`, and log in again"
                        ),
                    },
                ),
                _ => return None,
            };
            Some(format!("{cause}\nhelp: {help}"))
        };
        let mut control = self.control.iter().map(Path::new);
        control.find_map(explain).or_else(|| {
            // One GPU that opens is enough, as a job is often given only some of them.
            let obstacles = self.gpus(root).into_iter().map(|file| explain(&file));
            obstacles.collect::<Option<Vec<_>>>()?.into_iter().next()
        })
    }

    fn gpus(&self, root: &Path) -> Vec<PathBuf> {
        let (folder, prefix) = self.numbered;
        let entries = fs::read_dir(root.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let is_gpu = |name: &String| {
            name.strip_prefix(prefix)
                .is_some_and(|n| n.parse::<u32>().is_ok())
        };
        let mut files = Vec::from_iter(
            names
                .filter(is_gpu)
                .map(|name| Path::new(folder).join(name)),
        );
        files.sort();
        files
    }
}

/// Whether this is Linux under Windows, where the GPU's driver is the Windows one.
pub fn is_wsl() -> bool {
    cfg!(target_os = "linux") && Path::new("/dev/dxg").exists()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const FILES: DeviceFiles = DeviceFiles {
        module: "amdgpu",
        control: &["dev/kfd"],
        numbered: ("dev/dri", "renderD"),
        group: "render",
        docker: "--device /dev/kfd",
        create: "reboot",
    };

    /// Each file holds the error that opening it gives, as root may open any.
    fn obstacle(files: &[(&str, i32)]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (file, error) in files {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, error.to_string()).unwrap();
        }
        let open = |path: &Path| match fs::read_to_string(path)?.parse().unwrap() {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        };
        FILES.obstacle_in(root.path(), open).unwrap_or_default()
    }

    #[test]
    fn each_obstacle_has_the_remedy_for_where_the_process_runs() {
        let (module, docker, kfd) = (("sys/module/amdgpu", 0), (".dockerenv", 0), ("dev/kfd", 0));
        let (denied, forbidden) = (("dev/kfd", 13), ("dev/kfd", 1));
        let gpu = ("dev/dri/renderD128", 13);
        for (files, expected) in [
            (&[denied][..], "may not open /dev/kfd\nhelp: add the user"),
            (&[denied, docker], "`--group-add`"),
            (
                &[forbidden],
                "forbids opening /dev/kfd\nhelp: ask for a GPU",
            ),
            (&[forbidden, docker], "again, with `--device /dev/kfd`"),
            (&[module], "/dev/kfd does not exist\nhelp: reboot"),
            (&[module, docker], "container with `--device /dev/kfd`"),
            (&[kfd, gpu], "may not open /dev/dri/renderD128"),
        ] {
            assert!(obstacle(files).contains(expected), "{}", obstacle(files));
        }
        for files in [&[][..], &[docker], &[kfd, gpu, ("dev/dri/renderD129", 0)]] {
            assert_eq!(obstacle(files), "");
        }
    }
}
