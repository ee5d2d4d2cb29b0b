//! `stillvox devices`

use serde_json::{Map, Value, json};

use super::outcome::{Outcome, table};
use crate::{Device, DeviceInfo, Size};

pub(super) fn run() -> Outcome {
    let devices = Device::list();
    let text: Vec<String> = devices.iter().map(describe).collect();
    Outcome::new(text.join("\n"), json!({ "devices": devices.iter().map(to_json).collect::<Vec<_>>() }))
}

pub(super) fn describe(device: &DeviceInfo) -> String {
    let (total, free) = (Size::from(device.memory_bytes()), Size::from(device.free_memory_bytes()));
    let mut rows = vec![("driver", device.driver().into()), ("memory", format!("{total}, of which {free} free"))];
    let limit = |name: &str, value: u64| {
        if name.ends_with("_bytes") { Size::from(value).to_string() } else { value.to_string() }
    };
    rows.extend(device.limits().map(|(name, value)| (name, limit(name, value))));
    let details: String = table(&rows).lines().map(|line| format!("  {line}\n")).collect();
    format!("{}: {} ({})\n{details}", device.id(), device.name(), device.kind())
}

pub(super) fn to_json(device: &DeviceInfo) -> Value {
    json!({
        "id": device.id(),
        "name": device.name(),
        "backend": device.backend(),
        "kind": device.kind().to_string(),
        "driver": device.driver(),
        "memory_bytes": device.memory_bytes(),
        "free_memory_bytes": device.free_memory_bytes(),
        "limits": device.limits().map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>(),
    })
}
