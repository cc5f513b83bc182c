use std::sync::Barrier;

use opdock::device::Error;
use opdock::{AddError, DeviceId, DeviceKind, State};
use opdock_fixtures::{Folder, c_device};

use crate::{counts, cpu_only, on, values, with_rust_hip, with_stand_ins};

#[test]
fn the_plugin_of_a_kind_is_loaded_by_its_first_init_and_not_before() {
    let (runtime, module, _folder) = with_rust_hip("");
    let device = runtime.devices().device(DeviceKind::HIP).unwrap();
    assert!(!runtime.ops().is_empty() && !device.is_ready());
    assert!(matches!(module.state(), State::Discovered));

    device.init().unwrap();
    assert!(matches!(module.state(), State::Loaded));
    assert_eq!(counts(&runtime), [1, 1, 0]);
}

#[test]
fn sixty_four_threads_racing_to_a_plugins_device_start_and_open_it_once() {
    let (runtime, _, _folder) = with_rust_hip("");
    let barrier = Barrier::new(64);
    std::thread::scope(|scope| {
        for n in 0..64 {
            let (runtime, barrier) = (&runtime, &barrier);
            scope.spawn(move || {
                barrier.wait();
                assert_eq!(values::<i32>(runtime, &on(runtime, "hip", &[n])), [n]);
            });
        }
    });
    assert_eq!(counts(&runtime), [1, 1, 0]);
}

#[test]
fn a_folder_of_device_plugins_extends_the_list_and_keeps_devices_in_use() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let held = on(&runtime, "cuda:1", &[7u8]);
    let folder = Folder::new();
    folder.copy(c_device("npu", &["DEVICES=1"]), "libnpu.so");
    // SAFETY: the folder holds our fixture.
    unsafe { runtime.add_dir(folder.path()) }.unwrap();

    let listed = runtime.devices().list_all();
    let states: Vec<_> = listed
        .iter()
        .map(|d| format!("{} {}", d.id(), d.is_ready()))
        .collect();
    assert_eq!(
        states,
        ["cpu true", "cuda:0 false", "cuda:1 true", "npu:0 false"]
    );
    assert_eq!(values::<u8>(&runtime, &held), [7]);
}

#[test]
fn a_call_runs_on_the_device_of_its_tensors() {
    let runtime = with_stand_ins(&[("cuda", &[]), ("npu", &[])]);
    for device in ["cuda:1", "npu:0"] {
        let x = on(&runtime, device, &[1.0f32, 2.0]);
        let y = runtime
            .call("base::add")
            .unwrap()
            .input(&x)
            .input(&x)
            .run_one()
            .unwrap();
        assert_eq!(y.device().to_string(), device);
        assert_eq!(values::<f32>(&runtime, &y), [2.0, 4.0]);
    }
}

#[test]
fn devices_are_described_with_their_text_made_printable() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let describe = |kind| {
        runtime
            .devices()
            .device(kind)
            .unwrap()
            .info()
            .unwrap()
            .clone()
    };
    let gpu = describe(DeviceKind::CUDA).to_string();
    assert!(
        gpu.starts_with("Stand-in ") && gpu.ends_with("cuda, heap, 64.0 MiB"),
        "{gpu}"
    );
    assert!(!gpu.contains('\x1b'));
    let cpu = describe(DeviceKind::CPU);
    assert_eq!(cpu.architecture.as_deref(), Some(std::env::consts::ARCH));
    assert!(cpu.memory.is_some());
}

#[test]
fn a_device_without_streams_or_events_gets_working_ones() {
    let (rust, _, _folder) = with_rust_hip("");
    for runtime in [with_stand_ins(&[("hip", &[])]), rust] {
        let device = runtime.devices().device(DeviceKind::HIP).unwrap();
        let stream = device.create_stream().unwrap();
        let copy = stream.upload(&on(&runtime, "hip", &[5u8])).unwrap();
        let event = stream.record().unwrap();
        device.default_stream().unwrap().wait_for(&event).unwrap();
        assert!(event.is_done().unwrap());
        assert_eq!(values::<u8>(&runtime, &copy), [5]);
    }
}

#[test]
fn a_plugins_lack_of_memory_and_its_panics_are_errors() {
    let (runtime, _, _folder) = with_rust_hip("panics_once");
    let device = runtime.devices().device(DeviceKind::HIP).unwrap();
    assert!(
        device
            .init()
            .unwrap_err()
            .to_string()
            .ends_with("panicked: on fire")
    );

    let error = device.allocate(1 << 30).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }));
    assert!(
        error
            .to_string()
            .contains("1.0 GiB, with 64.0 MiB of 128.0 MiB free"),
        "{error}"
    );
    assert!(
        device
            .allocate(13)
            .unwrap_err()
            .to_string()
            .contains("unlucky")
    );
    device.allocate(1).unwrap();
}

#[test]
fn a_kernel_opens_its_device_if_the_host_has_not_and_checks_the_ordinal() {
    let (runtime, _, _folder) = with_rust_hip("");
    let touch = |n: i64| {
        runtime
            .call("standin::touch")
            .unwrap()
            .attr("ordinal", n)
            .run_one()
    };
    assert_eq!(touch(1).unwrap().to_vec(), Ok(vec![1i64]));
    assert!(
        touch(2)
            .unwrap_err()
            .to_string()
            .ends_with("there is no hip:2")
    );
}

#[test]
fn an_incomplete_table_is_refused_and_a_shorter_one_is_accepted() {
    let runtime = with_stand_ins(&[("cuda", &["NO_DOWNLOAD"]), ("hip", &["OLD_TABLE"])]);
    let error = runtime.devices().list(DeviceKind::CUDA).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("the device cuda has no `download`"),
        "{error}"
    );

    let device = runtime.devices().device(DeviceKind::HIP).unwrap();
    device.init().unwrap();
    assert!(
        device
            .allocate(1)
            .unwrap_err()
            .to_string()
            .ends_with("no memory")
    );
}

#[test]
fn a_taken_kind_rejects_the_whole_plugin() {
    let runtime = cpu_only();
    let one_device = || Ok(vec![opdock::device::DeviceInfo::new("mine")]);
    runtime
        .devices()
        .register(DeviceKind::CUDA, one_device)
        .unwrap();
    // SAFETY: it is our fixture.
    let error = unsafe { runtime.add(c_device("cuda", &[])) }.unwrap_err();
    assert!(matches!(error, AddError::Conflict(_)));
    let expected =
        "libstandin_cuda.so cannot provide cuda devices, as the application already does";
    assert!(error.to_string().contains(expected), "{error}");
    assert!(
        runtime
            .op("base::add")
            .unwrap()
            .kernel(DeviceKind::CUDA)
            .is_err()
    );
}

#[test]
fn tensors_outlive_their_runtime() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let (tensor, devices) = (on(&runtime, "cuda", &[3u8]), runtime.devices().clone());
    drop(runtime);
    let back = devices.copy(&tensor, DeviceId::CPU).unwrap();
    drop(devices);
    drop(tensor);
    assert_eq!(back.to_vec(), Ok(vec![3u8]));
}

#[test]
fn a_driver_cannot_pass_one_device_off_as_another() {
    let (runtime, _, _folder) = with_rust_hip("opens_only_the_first");
    let second = opdock::DeviceId::new(DeviceKind::HIP, 1);
    let error = runtime
        .devices()
        .device(second)
        .unwrap()
        .init()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("its driver opened hip:0, not hip:1"),
        "{error}"
    );
}

#[test]
fn trusting_a_plugin_does_not_trust_what_its_options_name() {
    let options = opdock::AddOptions::new().option("library", "/anything.so");
    // SAFETY: it is our fixture.
    let added = unsafe { crate::cpu_only().add_with(opdock_fixtures::rust_device(), &options) };
    let error = added.unwrap_err().to_string();
    assert!(error.contains("AddOptions::library"), "{error}");
}

#[test]
fn a_misspelt_option_of_a_built_in_plugin_is_an_error() {
    let runtime = opdock::Runtime::builder()
        .option("cpu", "libary", "x")
        .build()
        .unwrap();
    let error = runtime
        .devices()
        .list(DeviceKind::CPU)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("it has no option \"libary\", or any other"),
        "{error}"
    );
}
