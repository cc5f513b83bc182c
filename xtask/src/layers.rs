//! Which of the workspace's crates may depend on which.

use anyhow::{Result, ensure};

use crate::workspace::{Package, Workspace};

/// A crate depends only on lower layers.
const LAYERS: &[&[&str]] = &[
    &["opdock-abi", "opdock-cache", "opdock-once", "opdock-schema"],
    &["opdock-tensor"],
    &[
        "opdock-dynlib",
        "opdock-registry",
        "opdock-device",
        "opdock-graph",
        "opdock-fs",
    ],
    &[
        "opdock-bindgen",
        "opdock-fallback",
        "opdock-host",
        "opdock-pjrt",
        "opdock-torch",
        "opdock-tvm-ffi",
        SDK,
        MACROS,
    ],
    &[FACADE],
    &["opdock-cli"],
    &["opdock-python"],
];

pub const SDK: &str = "opdock-plugin";
const MACROS: &str = "opdock-plugin-macros";
pub const FACADE: &str = "opdock";

/// All that a plugin author compiles.
const SDK_USES: &[&str] = &[
    "opdock-abi",
    "opdock-once",
    "opdock-schema",
    "opdock-tensor",
    MACROS,
];

/// Each is useful alone, and its own tests and examples show that.
pub const FRONT_DOOR: &[&str] = &[
    "opdock-dynlib",
    "opdock-registry",
    "opdock-device",
    "opdock-graph",
    "opdock-fallback",
];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Layer(usize),
    /// Under `crates/plugins`.
    Plugin,
    /// Outside `crates`: fixtures, benchmarks and xtask.
    Unshipped,
}

pub fn check() -> Result<()> {
    let faults = faults(&Workspace::read()?.packages);
    ensure!(
        faults.is_empty(),
        "the layering is broken:\n  {}",
        faults.join("\n  ")
    );
    Ok(())
}

fn faults(packages: &[Package]) -> Vec<String> {
    let mut faults = Vec::new();
    for user in packages {
        if place(user).is_none() {
            faults.push(format!(
                "{} has no layer; add it to xtask/src/layers.rs",
                user.name
            ));
        }
        for dependency in &user.dependencies {
            if let Some(used) = packages
                .iter()
                .find(|package| package.name == dependency.name)
                && let Some(rule) = broken_rule(user, used, dependency.is_dev)
            {
                faults.push(format!(
                    "{} depends on {}, but {rule}",
                    user.name, used.name
                ));
            }
        }
    }
    faults
}

fn place(package: &Package) -> Option<Place> {
    if package.dir.starts_with("crates/plugins") {
        Some(Place::Plugin)
    } else if package.dir.starts_with("crates") {
        layer(&package.name).map(Place::Layer)
    } else {
        Some(Place::Unshipped)
    }
}

fn layer(name: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&name))
}

fn broken_rule(user: &Package, used: &Package, is_dev: bool) -> Option<&'static str> {
    let (user_name, used_name) = (user.name.as_str(), used.name.as_str());
    let (holds, rule) = match (place(user)?, place(used)?) {
        _ if is_dev => (
            !FRONT_DOOR.contains(&user_name) || !["opdock-host", SDK, FACADE].contains(&used_name),
            "a front-door crate is tested without the host, the SDK and the facade",
        ),
        (Place::Unshipped, _) => return None,
        (_, Place::Unshipped) => (false, "nothing shipped depends on what is not shipped"),
        (Place::Plugin, place) => (
            place == Place::Plugin || [SDK, "opdock-dynlib"].contains(&used_name),
            "a plugin uses only the SDK, opdock-dynlib and other plugins",
        ),
        _ if [SDK, MACROS].contains(&user_name) => (
            SDK_USES.contains(&used_name),
            "the SDK uses only abi, once, schema, tensor and its macros",
        ),
        (Place::Layer(from), Place::Plugin) => (
            Some(from) >= layer(FACADE),
            "only the facade and the command line link plugins in",
        ),
        (Place::Layer(from), Place::Layer(to)) => (to < from, "a crate uses only lower layers"),
    };
    (!holds).then_some(rule)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::Dependency;

    fn package(dir: &str) -> Package {
        let name = match dir.rsplit_once('/') {
            Some(("crates/plugins", name)) => format!("opdock-plugin-{name}"),
            Some((_, "opdock")) => FACADE.to_owned(),
            Some((_, name)) => format!("opdock-{name}"),
            None => format!("opdock-{dir}"),
        };
        Package {
            name,
            dir: dir.into(),
            ..Package::default()
        }
    }

    fn is_allowed(user: &str, used: &str, is_dev: bool) -> bool {
        let (mut user, used) = (package(user), package(used));
        user.dependencies.push(Dependency {
            name: used.name.clone(),
            is_dev,
            is_exact: false,
        });
        faults(&[user, used]).is_empty()
    }

    #[test]
    fn the_workspace_keeps_to_its_layers() {
        check().unwrap();
    }

    #[test]
    fn each_rule_refuses_what_breaks_it() {
        for (user, used) in [
            ("crates/registry", "crates/host"),
            ("crates/registry", "crates/device"),
            ("crates/fallback", "crates/plugin"),
            ("crates/plugin", "crates/registry"),
            ("crates/plugins/cpu", "crates/tensor"),
            ("crates/host", "crates/plugins/cpu"),
            ("crates/cli", "fixtures"),
        ] {
            assert!(!is_allowed(user, used, false), "{user} on {used}");
        }
        assert!(!is_allowed("crates/graph", "crates/opdock", true));
        assert_eq!(faults(&[package("crates/unlisted")]).len(), 1);
    }

    #[test]
    fn the_intended_dependencies_are_allowed() {
        for (user, used) in [
            ("crates/fs", "crates/once"),
            ("crates/plugin", "crates/plugin-macros"),
            ("crates/plugins/cuda", "crates/plugins/cpu"),
            ("crates/plugins/cuda", "crates/dynlib"),
            ("crates/opdock", "crates/plugins/cpu"),
            ("fixtures", "crates/opdock"),
        ] {
            assert!(is_allowed(user, used, false), "{user} on {used}");
        }
        assert!(is_allowed("crates/dynlib", "fixtures", true));
    }
}
