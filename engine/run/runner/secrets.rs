//! Keeps the plan's API keys out of the run directory. A server or a script may print its key, or its environment.

use crate::base::model::{LoadKind, Plan};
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
            Event::Finding(finding) => self.hide_in_text(&mut finding.message),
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
