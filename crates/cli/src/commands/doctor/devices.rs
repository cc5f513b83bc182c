//! What each driver finds, and which device a command would use.

use opdock::fallback::{Attempt, Reason, SelectError};
use opdock::{DeviceSelection, DeviceSelector};
use serde_json::{Value, json};

use super::Section;
use crate::problem::Problem;
use crate::terminal::escape;

pub(super) fn survey(selector: &DeviceSelector<'_>) -> Section {
    let (mut entries, mut drivers) = (Vec::new(), Vec::new());
    for status in selector.survey() {
        let kind = status.kind;
        let mut devices = Vec::new();
        for (ordinal, info) in status.devices.iter().flatten().enumerate() {
            entries.push(format!("{kind}:{ordinal}: {}", escape(&info.to_string())));
            devices.push(json!({
                "ordinal": ordinal,
                "name": info.name,
                "memory_bytes": info.memory,
                "architecture": info.architecture,
                "driver": info.driver,
            }));
        }
        let reason = status.devices.as_ref().err();
        if let Some(reason) = reason {
            entries.push(format!("{kind}: {}", Problem::of(reason)));
        }
        drivers.push(json!({
            "kind": kind.to_string(),
            "owner": status.owner,
            "devices": devices,
            "reason": reason.map(to_json),
        }));
    }
    Section {
        title: "Devices",
        entries,
        json: drivers.into(),
    }
}

pub(super) fn selection(selection: &Result<DeviceSelection, SelectError>) -> Section {
    let (device, report) = match selection {
        Ok(selection) => (Some(selection.id().to_string()), selection.report()),
        Err(error) => (None, error.report()),
    };
    let attempt = |attempt: &Attempt| json!({ "kind": attempt.name(), "reason": attempt.reason().map(to_json) });
    let attempts = report.attempts();
    Section {
        title: "Choice of device",
        entries: attempts.iter().map(Attempt::to_string).collect(),
        json: json!({ "device": device, "attempts": attempts.iter().map(attempt).collect::<Vec<_>>() }),
    }
}

fn to_json(reason: &Reason) -> Value {
    json!(Problem::of(reason))
}
