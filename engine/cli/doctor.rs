//! `echolock doctor`: whether this machine's GPUs are healthy. Exit 1 if they are not.

use camino::Utf8PathBuf;

use super::display::{Display, printable_lines};
use super::exit::{Exit, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use crate::base::model::{Backend, DeviceSelector, Severity};
use crate::base::units::printable;
use crate::measure::host::Root;
use crate::report::Table;
use crate::run::runner::{self, Notice, Options, Stop};
use crate::tools::doctor::{self, Problem, Report, Request, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// Print a block to paste into a forum, with no host or user name, serial, UUID, address or path
    #[arg(long)]
    share: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The backend that applies the load: auto, cuda or wgpu
    #[arg(long, value_name = "B", default_value = "auto")]
    backend: Backend,
    /// Only this GPU: an index, a UUID or a PCI address; may be repeated [default: all]
    #[arg(long, value_name = "D")]
    device: Vec<DeviceSelector>,
    /// Examine a captured machine: read DIR/sys, DIR/proc and DIR/nvml.json
    #[arg(long, value_name = "DIR")]
    sysroot: Option<Utf8PathBuf>,
    /// Read this saved log in the place of the kernel log and the journal; - is stdin
    #[arg(long, value_name = "FILE")]
    kmsg: Option<Utf8PathBuf>,
    /// The folder that gets the run directory [default: runs, or a temporary one if that cannot be written]
    #[arg(long, value_name = "DIR")]
    out: Option<Utf8PathBuf>,
}

fn default_out() -> std::io::Result<Utf8PathBuf> {
    if runner::can_keep_runs("runs".into()) {
        return Ok("runs".into());
    }
    let folder = tempfile::Builder::new().prefix("echolock-doctor-").tempdir()?.keep();
    Utf8PathBuf::try_from(folder).map_err(camino::FromPathBufError::into_io_error)
}

pub fn run(args: Args) -> Outcome {
    let options = Options {
        root: Root::new(args.sysroot.as_deref().map(AsRef::as_ref)).or_exit(Exit::Usage)?,
        kmsg: args.kmsg.clone().map(|file| if file == "-" { "/dev/stdin".into() } else { file }),
        stop: Stop::on_signals().or_exit(Exit::Unavailable)?,
        ..Options::default()
    };
    let out = args.out.map_or_else(default_out, Ok).or_exit(Exit::Usage)?;
    let request = Request { options, backend: args.backend, devices: args.device, out };
    let mut display = Display::default();
    let examined = doctor::doctor(&request, &mut |notice| match notice {
        // The report has all else, and what is to be shared may be copied with what came before it.
        Notice::Started { progress, .. } if progress.steps > 0 && !args.share => display.show(notice),
        Notice::StepStarted(_) | Notice::Progress(_) => display.show(notice),
        _ => {}
    });
    drop(display);
    let mut report = examined.map_err(refusal)?;
    if args.share {
        report.make_fit_to_share(&Vec::from_iter(args.sysroot.iter().chain(&args.kmsg).map(|path| path.as_str())));
    }
    match args.format {
        Format::Json => output::json(&report),
        // A fence in the machine's own text must not end the block.
        Format::Text if args.share => {
            _ = output::line(format_args!("```text\n{}\n```", text(&report).replace('`', "'")))
        }
        Format::Text => _ = output::line(text(&report)),
    }
    Ok(Exit::failed_if(report.verdict == Verdict::Sick))
}

fn table<'a>(title: &str, rows: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let rows = Table::without_header(rows.map(|(name, text)| [printable(name), printable(text)])).text();
    let indented = Vec::from_iter(rows.lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}")));
    (!indented.is_empty()).then(|| format!("{title}\n{}", indented.join("\n")))
}

fn problem(Problem { code, severity, message, evidence, cure, source }: &Problem) -> String {
    let title = if *severity == Severity::Note { "Note" } else { "Problem" };
    let evidence = printable_lines(evidence).replace('\n', "\n            ");
    format!(
        "{title}: {} ({code})\n  evidence  {evidence}\n  cure      {cure}\n  source    {source}",
        printable(message)
    )
}

fn text(report: &Report) -> String {
    let run = report.run.iter().map(|dir| ("run", dir.as_str()));
    let tables = [
        table("Machine", report.machine.iter().map(|(name, value)| (*name, &value[..])).chain(run)),
        table("Passed", report.passed.iter().map(|it| (&it.what[..], &it.seen[..]))),
        table("Not checked", report.unchecked.iter().map(|it| (&it.what[..], &it.why[..]))),
    ];
    let parts = tables.into_iter().flatten().chain(report.problems.iter().map(problem));
    Vec::from_iter(parts.chain([printable(&report.summary)])).join("\n\n")
}
