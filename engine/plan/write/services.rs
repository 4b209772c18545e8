//! Writes a plan's services. Each point of one becomes a service of its own.

use std::collections::{HashMap, HashSet};

use camino::Utf8Path;

use super::{limits, path, program, table};
use crate::base::model::{Plan, Point, Service, ServicePoint};
use crate::base::units::exact_bytes;
use crate::plan::format;
use crate::plan::tree::Node;

/// The name that each point is written under.
pub(super) struct Services(HashMap<ServicePoint, String>);

impl Services {
    pub fn of(plan: &Plan) -> Self {
        let (mut names, mut taken) = (HashMap::new(), HashSet::new());
        for entry in plan.services() {
            for (point, number) in entry.points.iter().zip(1..) {
                let mut name = point.work.service().map_or(entry.id.clone(), |service| service.name.clone());
                if entry.points.len() > 1 {
                    name += &format!("-{number}");
                }
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                names.insert(ServicePoint { id: entry.id.clone(), label: point.label.clone() }, name);
            }
        }
        Self(names)
    }

    pub fn with(&self, point: &Point) -> Node {
        Node::literal("with", point.with.iter().filter_map(|service| self.0.get(service)))
    }

    pub fn nodes(&self, plan: &Plan, folder: &Utf8Path) -> Vec<Node> {
        let mut nodes = Vec::new();
        for (entry, point) in plan.services().flat_map(|entry| entry.points.iter().map(move |point| (entry, point))) {
            let Some(Service { program: own, ready, within_s, needs_memory_bytes, host, .. }) = point.work.service()
            else {
                continue;
            };
            let name = self.0.get(&ServicePoint { id: entry.id.clone(), label: point.label.clone() });
            let (key, check) = ready.as_written();
            let keys = [
                table("ready", [Node::literal(key, [check]), Node::literal("within", [format::seconds(within_s)])]),
                Node::literal("needs-memory", needs_memory_bytes.map(exact_bytes)),
                Node::literal("host", host),
                Node::literal("track", point.track.iter().map(|file| path(file, folder))),
            ];
            let limits = limits(entry, std::slice::from_ref(point), &str::to_owned);
            let all = [Node::literal("name", name)].into_iter().chain(program(own, folder)).chain(keys).chain(limits);
            nodes.push(table("service", all));
        }
        nodes
    }
}
