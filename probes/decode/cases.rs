//! The tokens that the parameters ask for, and the time and memory that replaying them takes.

use super::chain::{Chain, Limits};
use super::format::Format;
use super::replay::UPLOAD_BYTES;
use super::shapes::SHAPES;
use crate::base::llm::Token;
use crate::base::model::{Needs, Params, Room};
use crate::probes::memory::sizes::Sizes;

/// One model in one format.
pub struct Subject {
    pub shape: String,
    pub format: String,
    pub token: Token,
}

pub fn depths(params: &Params) -> Vec<u64> {
    params.list("depths").iter().filter_map(|depth| depth.as_u64()).collect()
}

pub fn subjects(params: &Params) -> Result<Vec<Subject>, String> {
    let names = |key| params.list(key).iter().filter_map(|name| name.as_str());
    let formats: Vec<Format> = names("formats").filter_map(|name| name.parse().ok()).collect();
    let mut shapes: Vec<_> = names("shapes").filter_map(|name| SHAPES.iter().find(|it| it.name == name)).collect();
    let mut subjects = Vec::new();
    if shapes.is_empty() {
        shapes.push(&SHAPES[0]);
    }
    for shape in shapes {
        let formats = if formats.is_empty() { vec![shape.format] } else { formats.clone() };
        let subject =
            |format| Subject { shape: shape.name.into(), token: shape.token(format), format: format.to_string() };
        subjects.extend(formats.into_iter().map(subject));
    }
    Ok(subjects)
}

pub fn needs(params: &Params, room: &Room) -> Needs {
    let seconds = params.number("seconds").unwrap_or_default();
    let mut needs =
        Needs { seconds: 1.0 + 2.0 * seconds, device_bytes: Sizes::new(params, room).device, ..Needs::default() };
    for subject in subjects(params).unwrap_or_default() {
        for depth in depths(params) {
            let chain = Chain::new(&subject.token, depth, Limits { buffer_bytes: u64::MAX, outputs: u64::MAX });
            // What slow hardware manages, in bytes a second: making the weights, and then reading them ten times.
            let pace = if room.host_only { 10e9 } else { 100e9 };
            needs.seconds += 1.7 * seconds + chain.held_bytes() as f64 / 2e9 + 10.0 * chain.bytes() as f64 / pace;
            needs.device_bytes = needs.device_bytes.max(chain.held_bytes());
        }
    }
    Needs { host_bytes: 2 * UPLOAD_BYTES, ..needs }
}
