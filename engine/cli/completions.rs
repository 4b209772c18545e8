//! `echolock completions` and `echolock man`: a shell's completions and the manual page, made from the same
//! definitions as `--help`.

use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use strum::VariantNames;

use super::exit::{Exit, OrExit, Outcome};
use super::{Cli, output};
use crate::base::model::WhenBusy;

const EXITS: [(&str, &str); 6] = [
    ("0", "Everything asked for was measured, and held."),
    ("1", "A wrong answer, a failed step, a missed expectation, a GPU fault or a regression."),
    ("2", "Bad usage, or an invalid plan or input file."),
    ("3", "Refused before starting: the GPU is busy, or memory or disk would not be safe."),
    ("4", "No usable backend, device or tool; or the device is not the plan's board."),
    ("128 + signal", "Interrupted. The partial run is kept."),
];

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

/// The generators list hidden subcommands too, so these are left out beforehand.
fn public_commands() -> Command {
    let all = Cli::command();
    let top = Command::new("echolock").version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    top.about(all.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// Gives clap the possible values of the options that the commands parse themselves, for better messages.
fn with_known_words(command: Command) -> Command {
    command.mut_args(|arg| {
        let words = match arg.get_id().as_str() {
            "backend" => vec!["auto", "cuda", "wgpu", "cpu"],
            "when_busy" => WhenBusy::VARIANTS.to_vec(),
            "probe" | "probes" => crate::probes::registry().names().collect(),
            _ => return arg,
        };
        arg.value_parser(PossibleValuesParser::new(words))
    })
}

pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut public_commands().mut_subcommands(with_known_words),
        "echolock",
        &mut script,
    );
    output::line(String::from_utf8_lossy(&script).trim_end());
    Ok(Exit::Ok)
}

pub fn man() -> Outcome {
    output::line(String::from_utf8_lossy(&page().or_exit(Exit::Failed)?).trim_end());
    Ok(Exit::Ok)
}

/// One page for all commands, since `cargo install` has nowhere to put thirty.
fn page() -> io::Result<Vec<u8>> {
    let (mut top, mut page) = (public_commands(), Vec::new());
    top.build();
    let man = Man::new(top.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for command in top.get_subcommands() {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        Roff::new().control("SS", [command.get_name()]).text([roman(about)]).control("PP", []).to_writer(&mut page)?;
        let (man, mut body) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut body)?;
        man.render_options_section(&mut body)?;
        for line in String::from_utf8_lossy(&body).lines().filter(|line| !line.starts_with(".SH")) {
            writeln!(page, "{line}")?;
        }
    }
    let mut exits = Roff::new();
    exits.control("SH", ["EXIT STATUS"]);
    for (code, meaning) in EXITS {
        exits.control("TP", []).text([bold(code)]).text([roman(meaning)]);
    }
    exits.to_writer(&mut page)?;
    Ok(page)
}
