//! Adapts the paths of a plan that was resolved on the controller to this host.

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::model::{Kind, LoadKind, Params, Plan, ProbeSpec, Program, Value, Work};
use crate::probes;

pub fn home() -> Option<Utf8PathBuf> {
    std::env::home_dir()?.try_into().ok()
}

/// Boards come with a user of their own, so the home folder is the one part of a path that often differs.
pub struct Homes<'a> {
    pub controller: Option<&'a Utf8Path>,
    pub here: &'a Utf8Path,
}

impl Homes<'_> {
    pub fn localise(&self, plan: &mut Plan) {
        probes::registry().restore(plan);
        for entry in &mut plan.entries {
            entry.settings.scratch_dir.iter_mut().for_each(|folder| self.move_path(folder));
            for point in &mut entry.points {
                point.work.program_mut().into_iter().for_each(|program| self.move_program(program));
                if let Work::Kernel(kernel) = &mut point.work {
                    kernel.data_files_mut().for_each(|path| self.move_path(path));
                }
                point.track.iter_mut().for_each(|path| self.move_path(path));
                point.model.iter_mut().for_each(|model| self.move_path(&mut model.path));
                self.move_params(&entry.spec, &mut point.params);
            }
        }
        for load in plan.conditions.values_mut().flat_map(|condition| &mut condition.loads) {
            load.kind.program_mut().into_iter().for_each(|program| self.move_program(program));
            if let LoadKind::Endpoint { params } = &mut load.kind {
                self.move_params(&ProbeSpec::endpoint_client(), params);
            }
        }
        plan.setup.iter_mut().chain(&mut plan.teardown).for_each(|hook| self.move_program(&mut hook.program));
    }

    pub fn move_path(&self, path: &mut Utf8PathBuf) {
        if let Some(below) = self.controller.and_then(|old| path.strip_prefix(old).ok()).filter(|_| !path.exists()) {
            *path = self.here.join(below);
        }
    }

    /// A program that is not named by its folder starts in the home folder, if this host lacks that one.
    pub fn move_program(&self, program: &mut Program) {
        self.move_path(&mut program.dir);
        let needs_folder = program.name().contains('/') && !program.name().starts_with('/');
        if !program.dir.is_dir() && !needs_folder {
            program.dir = if self.here.is_dir() { self.here.into() } else { "/".into() };
        }
    }

    fn move_params(&self, spec: &ProbeSpec, params: &mut Params) {
        for param in spec.params.iter().filter(|param| param.kind == Kind::Path) {
            if let Some(Value::Text(text)) = params.0.get_mut(param.name) {
                let mut path = Utf8PathBuf::from(text.as_str());
                self.move_path(&mut path);
                *text = path.into();
            }
        }
    }
}
