//! Sends a shared library's `tracing` events to the host, whose dispatcher it does not share.
#![allow(unsafe_code, reason = "calls the host's log functions")]

use std::fmt::{self, Write};

use opdock_abi::{OpdockHost, OpdockLogLevel, OpdockStr};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

/// Has this library's events go to `host`, unless they already go somewhere.
///
/// # Safety
///
/// `host` is a copy of a host's table.
pub(crate) unsafe fn forward_to(host: &OpdockHost) {
    if let (Some(log), Some(enabled)) = (host.log, host.log_enabled) {
        let _ = tracing::subscriber::set_global_default(Forward { log, enabled });
    }
}

/// Spans are dropped: the host table carries events only.
struct Forward {
    log: unsafe extern "C" fn(OpdockLogLevel, OpdockStr, OpdockStr),
    enabled: unsafe extern "C" fn(OpdockLogLevel) -> u32,
}

impl Subscriber for Forward {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // The host may change its filter at any time.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // SAFETY: a host's functions are valid for the life of the process, on any thread.
        metadata.is_event() && unsafe { (self.enabled)(level(metadata)) } != 0
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let space = if message.is_empty() { "" } else { " " };
            let _ = match field.name() {
                "message" => write!(message, "{space}{value:?}"),
                name => write!(message, "{space}{name}={value:?}"),
            };
        });
        let target = OpdockStr::new(event.metadata().target());
        // SAFETY: as in `enabled`, and both texts outlive the call.
        unsafe { (self.log)(level(event.metadata()), target, OpdockStr::new(&message)) }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn level(metadata: &Metadata<'_>) -> OpdockLogLevel {
    match *metadata.level() {
        Level::ERROR => OpdockLogLevel::ERROR,
        Level::WARN => OpdockLogLevel::WARN,
        Level::INFO => OpdockLogLevel::INFO,
        Level::DEBUG => OpdockLogLevel::DEBUG,
        _ => OpdockLogLevel::TRACE,
    }
}
