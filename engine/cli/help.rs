//! The list of commands in `--help`, grouped by job. clap has one list for all.

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};

use super::Cli;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Start here", &["doctor", "model", "init", "plan"]),
    ("Measure", &["run", "grid", "resume", "probes", "selftest"]),
    ("Read results", &["report", "compare", "history", "fleet", "share"]),
    ("Keep a nightly", &["check", "diff", "accept", "prune"]),
    ("Work on a kernel", &["profile", "occupancy", "inspect", "lab"]),
    ("Look at the machine", &["devices", "top", "env", "sample", "kmsg", "guard", "build"]),
    ("Set up", &["completions", "man", "mcp"]),
];

pub fn command() -> Command {
    let command = Cli::command();
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut page = StyledStr::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(page, "\n{header}{title}:{header:#}");
        for (name, about) in names.iter().filter_map(|name| Some((name, command.find_subcommand(name)?.get_about()?))) {
            let _ = writeln!(page, "  {literal}{name:<13}{literal:#}{about}");
        }
    }
    let _ = write!(page, "\n{header}Options:{header:#}\n{{options}}\n\n`echolock help COMMAND` describes one.");
    command.help_template(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = Cli::command();
        let mut all = Vec::from_iter(command.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }
}
