//! Each driver's process-wide state, which hosts and kernels share.
#![allow(unsafe_code, reason = "tells each device that the process is exiting")]

use std::any::Any;
use std::convert::Infallible;

use opdock_once::Once;

use super::{Device, DeviceInfo, Driver, Unavailable};
use crate::exit::{self, Gate};
use crate::{Error, Result, Settings, Status};

/// Lends a kernel its device, which is opened first if need be.
///
/// It fails in a forked child whose parent started the driver, and once the process is exiting. An
/// exit waits for `body` to return.
pub fn with<D: Driver, R>(ordinal: u32, body: impl FnOnce(&D::Device) -> Result<R>) -> Result<R> {
    let state = State::<D>::get()?;
    let _inside = state.gate.enter()?;
    body(state.open(ordinal).map_err(|reason| reason.error)?)
}

pub(super) struct State<D: Driver> {
    pub(super) gate: Gate,
    started: Once<Started<D>, Unavailable>,
}

pub(super) struct Started<D: Driver> {
    driver: D,
    pub(super) devices: Vec<(DeviceInfo, Once<D::Device, Unavailable>)>,
}

/// A list of the states, as a `static` cannot be generic.
static FIRST: Once<Node, Infallible> = Once::new();

struct Node {
    state: &'static dyn AnyState,
    next: Box<Once<Node, Infallible>>,
}

pub(crate) trait AnyState: Any + Send + Sync {
    fn shut_down(&self);
}

pub(crate) fn all() -> impl Iterator<Item = &'static dyn AnyState> {
    std::iter::successors(FIRST.get(), |node| node.next.get()).map(|node| node.state)
}

impl<D: Driver> AnyState for State<D> {
    fn shut_down(&self) {
        if self.gate.close()
            && let Some(started) = self.started.get_uninherited()
        {
            let open = started.devices.iter().filter_map(|(_, cell)| cell.get());
            // SAFETY: the gate closes once, when no call is inside, and lets no other in.
            open.for_each(|device| unsafe { device.at_exit() });
        }
    }
}

impl<D: Driver> State<D> {
    pub(super) fn get() -> Result<&'static Self> {
        let new = || {
            let state = Self {
                gate: Gate::new(),
                started: Once::new(),
            };
            Ok(Node {
                state: Box::leak(Box::new(state)),
                next: Box::default(),
            })
        };
        let mut cell = &FIRST;
        loop {
            let node = cell.get_or_try_init(new)?;
            if let Some(state) = (node.state as &dyn Any).downcast_ref() {
                return Ok(state);
            }
            cell = &node.next;
        }
    }

    pub(super) fn start(&self) -> Result<&Started<D>, Unavailable> {
        if let Some(started) = self.started.get_uninherited() {
            return Ok(started);
        }
        if self.started.is_inherited() && D::KIND != "cpu" {
            return Err(Unavailable::forked());
        }
        let started = self.started.get_or_try_init(|| {
            self.gate.arm();
            let (driver, listed) = Settings::start::<D, _, _>(D::start)?;
            if listed.is_empty() {
                return Err(Unavailable::no_devices());
            }
            exit::register_hook();
            let devices = listed.into_iter().map(|info| (info, Once::new())).collect();
            Ok(Started { driver, devices })
        });
        started.map_err(flatten)
    }

    pub(super) fn open(&'static self, ordinal: u32) -> Result<&'static D::Device, Unavailable> {
        let started = self.start()?;
        let Some((_, cell)) = started.devices.get(ordinal as usize) else {
            let message = format!("there is no {}:{ordinal}", D::KIND);
            return Err(Error::new(Status::NOT_FOUND, message).into());
        };
        let open = || {
            let device = started.driver.open(ordinal)?;
            exit::register_hook();
            // `Driver` is safe, and kernels trust a device to be the one that they were told.
            if !D::Device::KIND.is_empty() && device.ordinal() != ordinal {
                let (kind, other) = (D::KIND, device.ordinal());
                return Err(
                    format!("its driver opened {kind}:{other}, not {kind}:{ordinal}").into(),
                );
            }
            Ok(device)
        };
        cell.get_or_try_init(open).map_err(flatten)
    }
}

fn flatten(error: opdock_once::Error<Unavailable>) -> Unavailable {
    match error {
        opdock_once::Error::Failed(reason) => reason,
        opdock_once::Error::Forked => Unavailable::forked(),
        opdock_once::Error::Panicked(message) => Error::new(Status::PANICKED, message).into(),
        other => other.to_string().into(),
    }
}
