//! The plans and templates that are built into the program, so that an installed binary needs no checkout.

use include_dir::{Dir, include_dir};

static PLANS: Dir = include_dir!("$CARGO_MANIFEST_DIR/plans");
static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// A file by its path under `plans/`.
pub fn plan(path: &str) -> Option<&'static str> {
    PLANS.get_file(path)?.contents_utf8()
}

/// The name and file name of each plan that can be run, by name. Their common parts are not among them.
pub fn plans() -> Vec<(&'static str, &'static str)> {
    let named = |path: &'static str| Some((path.strip_suffix(".kdl").or_else(|| path.strip_suffix(".toml"))?, path));
    let mut plans: Vec<_> = PLANS.files().filter_map(|file| named(file.path().to_str()?)).collect();
    plans.sort_unstable();
    plans
}

/// A file by its path under `templates/`.
pub fn template(path: &str) -> Option<&'static str> {
    TEMPLATES.get_file(path)?.contents_utf8()
}

/// The name and text of each report template.
pub fn report_templates() -> Vec<(&'static str, &'static str)> {
    let named = TEMPLATES.files().filter_map(|file| file.path().to_str().zip(file.contents_utf8()));
    named.filter(|(name, _)| name.ends_with(".md.j2")).collect()
}
