//! The command line as a whole.

use crate::sandbox::Sandbox;

#[test]
fn an_unknown_command_is_bad_usage() {
    Sandbox::new().run("frobnicate").exits(2).says("frobnicate");
}
