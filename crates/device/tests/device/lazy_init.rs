use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use opdock_device::tensor::Allocator;
use opdock_device::{
    Context, DeviceId, DeviceInfo, DeviceKind, Devices, Driver, Error, Unavailable,
};

const CUDA: DeviceKind = DeviceKind::CUDA;

/// Two devices, and a log of what was asked of their driver.
#[derive(Clone, Default)]
pub struct Logged {
    log: Arc<Mutex<Vec<String>>>,
    skips_init: bool,
}

impl Logged {
    pub fn register(&self, kind: DeviceKind) -> Devices {
        let devices = Devices::new();
        devices.register(kind, self.clone()).unwrap();
        devices
    }

    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }
}

impl Driver for Logged {
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        self.log.lock().unwrap().push("start".into());
        Ok(vec![DeviceInfo::new("first"), DeviceInfo::new("second")])
    }

    fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        self.log.lock().unwrap().push(format!("open {ordinal}"));
        Ok(None)
    }

    fn needs_init(&self) -> bool {
        !self.skips_init
    }
}

pub fn one_device() -> Result<Vec<DeviceInfo>, Unavailable> {
    Ok(vec![DeviceInfo::new("only")])
}

#[test]
fn state_is_kept_per_kind_and_per_ordinal() {
    let driver = Logged::default();
    let npu = DeviceKind::named("npu");
    let devices = driver.register(npu);
    devices.register(CUDA, one_device).unwrap();
    let second = devices.device(DeviceId::new(npu, 1)).unwrap();
    assert!(driver.log().is_empty());

    second.init().unwrap();
    second.init().unwrap();
    assert_eq!(driver.log(), ["start", "open 1"]);
    assert!(second.is_ready());
    assert!(!devices.device(npu).unwrap().is_ready());
    assert!(!devices.device(CUDA).unwrap().is_ready());
}

#[test]
fn a_new_device_does_not_inherit_the_state_of_a_dropped_one() {
    for _ in 0..20 {
        let device = Logged::default().register(CUDA).device(CUDA).unwrap();
        assert!(!device.is_ready());
        device.init().unwrap();
        assert!(device.is_ready());
    }
}

#[test]
fn listing_starts_the_driver_but_initialises_no_device() {
    let driver = Logged::default();
    let listed = driver.register(CUDA).list(CUDA).unwrap();
    let names: Vec<_> = listed.iter().map(|d| &d.info().unwrap().name).collect();
    assert_eq!(names, ["first", "second"]);
    assert_eq!(driver.log(), ["start"]);
}

#[test]
fn sixty_four_racing_threads_cause_one_init() {
    let driver = Logged::default();
    let (devices, barrier) = (driver.register(CUDA), Barrier::new(64));
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                barrier.wait();
                Allocator::prepare(&devices, CUDA.into()).unwrap();
                assert!(devices.device(CUDA).unwrap().is_ready());
            });
        }
    });
    assert_eq!(driver.log(), ["start", "open 0"]);
}

#[test]
fn a_slow_init_blocks_no_other_kind() {
    let devices = Devices::new();
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let slow = move || {
        inside.wait();
        inside.wait();
        one_device()
    };
    devices.register(CUDA, slow).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| devices.device(CUDA).unwrap().init().unwrap());
        gate.wait();
        for kind in [DeviceKind::HIP, DeviceKind::CPU] {
            devices.register(kind, one_device).unwrap();
            devices.device(kind).unwrap().init().unwrap();
        }
        assert!(!devices.device(CUDA).unwrap().is_ready());
        gate.wait();
    });
    assert!(devices.device(CUDA).unwrap().is_ready());
}

#[test]
fn a_failed_or_panicking_init_is_retried_by_the_next_call() {
    let (devices, attempts) = (Devices::new(), AtomicUsize::new(0));
    let flaky = move || match attempts.fetch_add(1, SeqCst) {
        0 => Err(Unavailable::failed("busy")),
        1 => panic!("on fire"),
        2 => Ok(Vec::new()),
        _ => one_device(),
    };
    devices.register(CUDA, flaky).unwrap();
    let device = devices.device(CUDA).unwrap();
    for expected in ["busy", "on fire", "has no devices"] {
        let message = device.init().unwrap_err().to_string();
        assert!(message.starts_with("cannot use cuda: "), "{message}");
        assert!(message.ends_with(expected), "{message}");
        assert!(!device.is_ready());
    }
    device.init().unwrap();
}

#[test]
fn one_device_failing_leaves_its_neighbour_usable() {
    struct FirstIsBroken;
    impl Driver for FirstIsBroken {
        fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
            Ok(vec![DeviceInfo::new("x"); 2])
        }
        fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
            match ordinal {
                0 => Err(Unavailable::failed("fell off the bus")),
                _ => Ok(None),
            }
        }
    }
    let devices = Devices::new();
    devices.register(CUDA, FirstIsBroken).unwrap();
    let listed = devices.list(CUDA).unwrap();
    assert_eq!(
        listed[0].init().unwrap_err().to_string(),
        "cannot use cuda:0: it failed to initialise: fell off the bus"
    );
    listed[1].init().unwrap();
}

#[test]
fn an_init_that_uses_its_own_device_gets_an_error() {
    let devices = Devices::new();
    let inner = devices.clone();
    let reentrant = move || {
        let error = inner.device(CUDA).unwrap().init().unwrap_err();
        Err(error.unavailable().unwrap().clone())
    };
    devices.register(CUDA, reentrant).unwrap();
    let error = devices.device(CUDA).unwrap().init().unwrap_err();
    assert_eq!(error.unavailable(), Some(&Unavailable::Reentered));
}

#[test]
fn devices_that_need_no_init_are_skipped() {
    for (kind, skips_init) in [(DeviceKind::CPU, false), (DeviceKind::named("meta"), true)] {
        let driver = Logged {
            skips_init,
            ..Logged::default()
        };
        let device = driver.register(kind).device(kind).unwrap();
        assert!(device.is_ready());
        device.init().unwrap();
        assert!(driver.log().is_empty());
    }
}

#[test]
fn the_flag_can_be_preset_and_reset() {
    let driver = Logged::default();
    let devices = driver.register(CUDA);
    let device = devices.device(CUDA).unwrap();

    devices.set_requires_init(CUDA, false).unwrap();
    assert!(device.is_ready());
    device.init().unwrap();
    assert!(driver.log().is_empty());

    for round in 1..=20 {
        devices.set_requires_init(CUDA, true).unwrap();
        assert!(!device.is_ready());
        device.init().unwrap();
        assert_eq!(driver.log(), ["start", "open 0"].repeat(round));
    }
}

#[test]
fn a_missing_kind_or_ordinal_names_what_exists() {
    let devices = Logged::default().register(CUDA);
    assert_eq!(
        devices.device(DeviceKind::HIP).unwrap_err().to_string(),
        "no driver is registered for hip devices (only for cuda); add the plugin that provides them"
    );
    let absent = devices.device(DeviceId::new(CUDA, 2)).unwrap();
    assert_eq!(
        absent.init().unwrap_err().to_string(),
        "there is no cuda:2: the cuda devices are cuda:0 to cuda:1"
    );
    let absurd = Allocator::prepare(&devices, DeviceId::new(CUDA, u32::MAX)).unwrap_err();
    assert!(matches!(
        absurd.downcast_ref(),
        Some(Error::NoSuchDevice { .. })
    ));
    let no_memory = devices.device(CUDA).unwrap().allocate(1).unwrap_err();
    assert!(matches!(no_memory, Error::NoContext { .. }));
}
