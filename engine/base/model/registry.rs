//! The list of probes, as the layers that do not run them see it. A probe is looked up by its name here alone.

use std::sync::Arc;

use super::{Plan, ProbeSpec, SERVICE, Work};

#[derive(Debug, Default)]
pub struct Registry(Vec<Arc<ProbeSpec>>);

impl FromIterator<ProbeSpec> for Registry {
    fn from_iter<T: IntoIterator<Item = ProbeSpec>>(specs: T) -> Self {
        Self(specs.into_iter().map(Arc::new).collect())
    }
}

impl Registry {
    pub fn iter(&self) -> impl Iterator<Item = &ProbeSpec> + Clone {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|spec| spec.name.as_str())
    }

    /// By a name as a user types it: in any letter case, and with `-` for `_`.
    pub fn find(&self, name: &str) -> Option<&Arc<ProbeSpec>> {
        let name = name.trim().replace('-', "_");
        self.0.iter().find(|spec| spec.name.eq_ignore_ascii_case(&name))
    }

    /// By a name from a stored run, which may be that of a probe that this version lacks.
    pub fn stored(&self, name: &str) -> Arc<ProbeSpec> {
        let known = self.0.iter().find(|spec| spec.name == name);
        let unlisted = || Arc::new(if name == SERVICE { ProbeSpec::service() } else { ProbeSpec::named(name) });
        known.cloned().unwrap_or_else(unlisted)
    }

    /// Gives each entry of a plan that was read from JSON its spec, of which only the name is stored.
    pub fn restore(&self, plan: &mut Plan) {
        for entry in &mut plan.entries {
            let work = entry.points.first().map_or(&Work::BuiltIn, |point| &point.work);
            entry.spec = self.stored(&entry.spec.name).for_work(work);
        }
    }
}
