//! Two runtimes that name a library for one plugin, whose driver a process starts only once.

use std::sync::Barrier;

use opdock::{AddOptions, DeviceKind, LinkedPlugin, Runtime};
use opdock_plugin::Settings;
use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};

use crate::plugins::{bare, logged};

/// A plugin whose one device is named after the library that the driver started with.
macro_rules! npu_plugin {
    ($module:ident, $name:literal) => {
        mod $module {
            use super::*;

            struct Npu;

            impl Driver for Npu {
                const KIND: &'static str = "npu";
                type Device = ();

                fn start(settings: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
                    match settings.option("library").unwrap_or("found") {
                        "absent" => Err(Unavailable::not_installed("it is absent")),
                        "slow.so" => {
                            (0..2).for_each(|_| _ = STARTING.wait());
                            Ok((Self, vec![DeviceInfo::new("slow.so")]))
                        }
                        library => Ok((Self, vec![DeviceInfo::new(library)])),
                    }
                }

                fn open(&'static self, _: u32) -> Result<(), Unavailable> {
                    Ok(())
                }
            }

            opdock_plugin::plugin! { name: $name, devices: [Npu] }
        }
    };
}

npu_plugin!(named, "named");
npu_plugin!(searching, "searching");
npu_plugin!(waiting, "waiting");
npu_plugin!(slow, "slow");

/// The driver for `slow.so` is starting between two meetings here.
static STARTING: Barrier = Barrier::new(2);

fn with_library(plugin: LinkedPlugin, library: Option<&str>) -> Runtime {
    let runtime = bare();
    let options = match library {
        // SAFETY: the plugin never opens the file.
        Some(library) => unsafe { AddOptions::new().library(library) },
        None => AddOptions::new(),
    };
    runtime.link_with(plugin, &options).unwrap();
    runtime
}

/// The library that the runtime's device runs on, or why it has no device.
fn library_in_use(runtime: &Runtime) -> Result<String, String> {
    let devices = runtime.devices().list(DeviceKind::named("npu"));
    let devices = devices.map_err(|error| error.to_string())?;
    Ok(devices[0].info().unwrap().name.clone())
}

#[test]
fn another_library_is_refused_once_the_driver_has_started() {
    let start = |library| library_in_use(&with_library(named::PLUGIN, library));
    assert!(start(Some("absent")).is_err());
    let (first, log) = logged(|| start(Some("first.so")));
    assert_eq!((first.unwrap().as_str(), log.as_str()), ("first.so", ""));

    let error = start(Some("second.so")).unwrap_err();
    assert!(
        error.contains("second.so") && error.contains("first.so"),
        "{error}"
    );
    for library in [Some("first.so"), None] {
        assert_eq!(start(library).unwrap(), "first.so");
    }
    assert!(start(Some("second.so")).is_err());
}

#[test]
fn naming_a_library_after_the_driver_has_found_its_own_is_a_warning() {
    library_in_use(&with_library(searching::PLUGIN, None)).unwrap();
    let second = with_library(searching::PLUGIN, Some("second.so"));
    let (library, log) = logged(|| library_in_use(&second));
    assert_eq!(library.unwrap(), "found");
    assert!(log.contains("WARN") && log.contains("second.so"), "{log}");
}

#[test]
fn replacing_a_library_before_its_runtime_has_used_it_is_a_warning() {
    let first = with_library(waiting::PLUGIN, Some("first.so"));
    first.modules()[0].load().unwrap();
    let second = with_library(waiting::PLUGIN, Some("second.so"));
    let (library, log) = logged(|| library_in_use(&second));
    assert_eq!(library.unwrap(), "second.so");
    assert!(log.contains("WARN") && log.contains("first.so"), "{log}");
}

#[test]
fn another_library_is_refused_while_the_driver_is_still_starting() {
    let first = with_library(slow::PLUGIN, Some("slow.so"));
    std::thread::scope(|scope| {
        scope.spawn(|| library_in_use(&first).unwrap());
        STARTING.wait();
        let loaded = with_library(slow::PLUGIN, Some("second.so")).modules()[0].load();
        STARTING.wait();
        assert!(loaded.unwrap_err().to_string().contains("slow.so"));
    });
}
