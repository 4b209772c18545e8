//! Keeps the plan's API keys out of the run directory. A server or a script may print its key, or its environment.

use crate::base::model::{Finding, LoadKind, Plan, Severity};
use crate::measure::endpoint::{Key, read_key};
use crate::results::record::Event;
use crate::run::worker::Message;

#[derive(Default)]
pub struct Secrets(Vec<Key>);

impl Secrets {
    /// A key that cannot be read fails the step that needs it.
    pub fn of(plan: &Plan) -> Self {
        let clients = plan.entries.iter().filter(|entry| entry.spec.measures_server).flat_map(|entry| &entry.points);
        let loads = plan.conditions.values().flat_map(|condition| &condition.loads);
        let of_loads =
            loads.filter_map(|it| if let LoadKind::Endpoint { params } = &it.kind { Some(params) } else { None });
        let mut keys = Vec::new();
        for key in clients.map(|point| &point.params).chain(of_loads).filter_map(|params| read_key(params).ok()?) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        Self(keys)
    }

    /// A warning if the plan itself holds one of the keys, as it does after `--api-key "${key}"`.
    pub fn in_plan(&self, plan: &Plan) -> Option<Finding> {
        let stored = serde_json::to_string(&Some(plan).filter(|_| !self.0.is_empty())?).ok()?;
        let message = "An API key stands in the plan's own text, which manifest.json holds. Give the program its key by a \
                       file, or by a variable that it inherits.";
        self.0.iter().any(|key| key.is_in(&stored)).then(|| Finding::new("key_in_plan", Severity::Warn, message))
    }

    pub fn hide_in_text(&self, text: &mut String) {
        self.0.iter().for_each(|key| key.hide_in(text));
    }

    /// In each field that can hold what a user's program printed.
    pub fn hide_in_event(&self, event: &mut Event) {
        match event {
            Event::Output { text, .. }
            | Event::Error { message: text }
            | Event::Check { detail: text, .. }
            | Event::Unmeasured { reason: text, .. } => self.hide_in_text(text),
            Event::Finding(finding) => {
                let rows = finding.parts.iter_mut().flat_map(|parts| &mut parts.evidence).map(|row| &mut row.seen);
                rows.chain([&mut finding.message]).for_each(|text| self.hide_in_text(text));
            }
            Event::Version(version) => self.hide_in_text(&mut version.version),
            Event::Command { run, .. } => run.iter_mut().for_each(|word| self.hide_in_text(word)),
            _ => {}
        }
    }

    pub fn hide_in(&self, mut message: Message) -> Message {
        match &mut message {
            Message::Printed(text) | Message::Failed(text) => self.hide_in_text(text),
            Message::Event { event, .. } => self.hide_in_event(event),
            _ => {}
        }
        message
    }
}
