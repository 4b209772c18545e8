//! `echolock model`: how fast a language model can run here, and how far an engine is from that.

mod text;

use camino::Utf8PathBuf;

use super::display::Display;
use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::{refusal, when_busy};
use super::target::TargetArgs;
use crate::base::llm::{CacheType, Quant};
use crate::base::model::{Policy, WhenBusy};
use crate::base::units::{parse_positive, printable};
use crate::report;
use crate::run::runner::{Error, Stop};
use crate::tools::hub;
use crate::tools::model::{self, Hardware, MeasureError, Overrides, Question, USUAL_PROMPT_TOKENS, parse_tokens};

const HARDWARE: &str = "The hardware, which by default is measured here";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("elsewhere").conflicts_with_all(["backend", "device", "size", "when_busy", "force"]))]
pub struct Args {
    /// A GGUF or any of its shards, a safetensors folder, a config.json, an Ollama blob or manifest, or hf:OWNER/REPO
    #[arg(value_name = "FILE")]
    model: String,
    /// Tokens in the context, such as 0,8k,32768 [default: 0,4096,32768]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_tokens)]
    depth: Vec<u64>,
    /// Sequences that are decoded at once [default: 8,32]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    batch: Vec<u64>,
    /// The prompt's length for the ceiling of prefill
    #[arg(long, value_name = "TOKENS", value_parser = parse_tokens, default_value_t = USUAL_PROMPT_TOKENS)]
    prompt: u64,
    /// Count a config.json's model as stored so: as llama.cpp's Q4_K_M or Q8_0, or in bf16, fp8, nvfp4, mxfp4, awq or gptq
    #[arg(long, value_name = "TYPE")]
    quant: Option<Quant>,
    /// Of the attention cache, such as q8_0 or fp8; q8_0/q4_0 for keys and values apart
    #[arg(long, value_name = "TYPE", default_value = "f16")]
    cache_type: CacheType,
    /// llama-bench's output, or - for stdin, or a run: says how far the engine is from the ceiling
    #[arg(long, value_name = "OUTPUT")]
    against: Option<Utf8PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Measure nothing, and take this bandwidth, such as 240GB/s
    #[arg(long, value_name = "RATE", group = "elsewhere", help_heading = HARDWARE)]
    #[arg(value_parser = |text: &str| parse_positive(text, "GB/s"))]
    bandwidth: Option<f64>,
    /// Measure nothing, and take the figures of this run
    #[arg(long, value_name = "RUN", group = "elsewhere", help_heading = HARDWARE)]
    from: Option<Utf8PathBuf>,
    /// Measure nothing, and take what owners report of gb10, jetson-orin, jetson-thor, rtx5090, strix-halo, h100 or h200
    #[arg(long, value_name = "NAME", group = "elsewhere", help_heading = HARDWARE, value_parser = Hardware::of_board)]
    board: Option<Hardware>,
    /// The dense 16-bit matrix rate for prefill, such as 100TFLOPS
    #[arg(long, value_name = "RATE", help_heading = HARDWARE)]
    #[arg(value_parser = |text: &str| parse_positive(text, "TFLOPS"))]
    flops: Option<f64>,
    /// The memory that the engine may take, such as 24GiB
    #[arg(long, value_name = "SIZE", help_heading = HARDWARE, value_parser = |text: &str| parse_positive(text, "B"))]
    memory: Option<f64>,
    #[command(flatten, next_help_heading = HARDWARE)]
    target: TargetArgs,
    /// Of the array that is read [default: 4 GiB, or what fits]
    #[arg(long, value_name = "SIZE", help_heading = HARDWARE)]
    size: Option<String>,
    /// What to do if another process holds the GPU: refuse, wait, quiet or share [default: refuse]
    #[arg(long, value_name = "MODE", value_parser = when_busy, help_heading = HARDWARE)]
    when_busy: Option<WhenBusy>,
    /// Measure even if another process holds the GPU
    #[arg(long, conflicts_with = "when_busy", help_heading = HARDWARE)]
    force: bool,
}

fn measure(args: &Args) -> Result<Hardware, Failure> {
    let advice = "With --from RUN, --board NAME or --bandwidth RATE nothing is measured";
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let devices = args.target.devices(&stop).map_err(|failure| failure.with_advice(advice))?;
    let [device] = &devices[..] else {
        return Err(Exit::Usage.because("a ceiling is for one device: give --device once"));
    };
    let when_busy = if args.force { WhenBusy::Share } else { args.when_busy.unwrap_or(WhenBusy::Refuse) };
    let (policy, mut display) = (Policy { when_busy, ..Policy::default() }, Display::default());
    let measured = model::measure(device, args.size.as_deref(), &policy, &stop, &mut |notice| display.show(notice));
    measured.map_err(|error| match error {
        MeasureError::NotStarted(error @ Error::Refused(_)) => refusal(error).with_advice(advice),
        MeasureError::NotStarted(error) => refusal(error),
        MeasureError::Failed(why) => Exit::Failed.because(printable(&why)),
    })
}

/// `32,768`, as the answer itself prints a depth, would be taken for two.
fn check_depths(depths: &[u64]) -> Result<(), Failure> {
    let is_group = |pair: &&[u64]| (1..1000).contains(&pair[0]) && (100..1000).contains(&pair[1]);
    match depths.windows(2).filter(is_group).find(|pair| (pair[0] * 1000 + pair[1]).is_power_of_two()) {
        Some(&[first, second]) => Err(Exit::Usage.because(format!(
            "--depth {first},{second} may be one depth or two: write {first}{second}, or else {second},{first}"
        ))),
        _ => Ok(()),
    }
}

pub fn run(args: Args) -> Outcome {
    check_depths(&args.depth)?;
    // Every file is read before anything is measured, so that a mistake in one costs no time.
    let invalid = |why: String| Exit::Usage.because(printable(&why));
    let model = hub::open(&args.model, args.quant.as_ref()).or_exit(Exit::Usage)?;
    let engine = args.against.as_ref().map(|path| model::read_engine(path, &model)).transpose().map_err(invalid)?;
    let run = args.from.as_deref().map(report::read).transpose().map_err(|error| invalid(error.to_string()))?;
    let run = run.as_ref().map(|run| &run.summary);
    let hardware = match (run.zip(args.from.as_ref()), &args.board, args.bandwidth) {
        (Some((run, path)), ..) => Hardware::of_run(run, path.as_str()).map_err(invalid)?,
        (_, Some(board), _) => board.clone(),
        (.., Some(_)) => Hardware::default(),
        _ => measure(&args)?,
    };
    let question = Question {
        model: &model,
        depths: &args.depth,
        batches: &args.batch,
        prompt_tokens: args.prompt.max(1),
        cache: args.cache_type,
        hardware: hardware.with(Overrides { bandwidth: args.bandwidth, matrix_rate: args.flops, memory: args.memory }),
        run,
    };
    let answer = question.answer(engine);
    match args.format {
        Format::Json => output::json(&answer.json()),
        Format::Text => _ = output::line(text::of(&answer)),
    }
    Ok(Exit::Ok)
}
