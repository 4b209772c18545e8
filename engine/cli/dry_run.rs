//! `plan --dry-run`: the schedule and what it should take. No device is opened and nothing is run.

use std::collections::HashMap;
use std::io::{self, Write};

use serde::Serialize;

use super::exit::{Exit, Outcome};
use super::nightly;
use crate::base::model::{Backend, Case, DeviceInfo, Hook, Needs, Params, Plan, Room, Step, StepKind};
use crate::base::units::{counted, format_bytes, format_seconds, printable};
use crate::plan::{self, Estimator};
use crate::report::Table;
use crate::run::runner::DryRun;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Mermaid,
    Dot,
}

static UNSWEPT: Case = Case::new();

struct Schedule<'a> {
    plan: &'a Plan,
    steps: &'a [Step],
    estimator: Estimator<'a>,
    /// For each step.
    rooms: Vec<Room>,
    total: Needs,
    here: Option<DryRun>,
    /// The sizes are this machine's, and not nominal.
    is_sized_here: bool,
}

/// `here` is what this machine would make of the plan, if it could run it.
pub fn print(plan: &Plan, here: Option<DryRun>, format: Format) -> Outcome {
    let (steps, estimator) = (plan::schedule(plan), Estimator::new(plan));
    // With no GPU at hand, a plan for `auto` is most likely meant for another machine.
    let is_for_cpu = plan.entries.iter().all(|entry| entry.settings.backend == Backend::Cpu);
    let sized = here.as_ref().filter(|here| is_for_cpu || here.devices.iter().any(DeviceInfo::is_gpu));
    let rooms = sized.map_or_else(|| vec![Room::NOMINAL; steps.len()], |here| here.rooms.clone());
    let total =
        steps.iter().zip(&rooms).map(|(step, room)| estimator.step(step, room)).fold(Needs::default(), Needs::then);
    let schedule = Schedule { plan, steps: &steps, rooms, total, estimator, is_sized_here: sized.is_some(), here };
    let out = &mut io::BufWriter::new(io::stdout().lock());
    let written = match format {
        Format::Text => schedule.text(out),
        Format::Json => schedule.json(out),
        Format::Mermaid => schedule.mermaid(out),
        Format::Dot => schedule.dot(out),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::Failed.because(format!("cannot print the schedule: {error}")))
        }
        _ => Ok(Exit::Ok),
    }
}

#[derive(Serialize)]
struct Json<'a> {
    plan: &'a str,
    estimated_seconds: f64,
    peak_host_bytes: u64,
    peak_device_bytes: u64,
    peak_disk_bytes: u64,
    /// Why this machine would refuse the plan now.
    refused: Option<&'a str>,
    notes: Vec<String>,
    steps: Vec<JsonStep<'a>>,
}

#[derive(Serialize)]
struct JsonStep<'a> {
    id: &'a str,
    kind: StepKind,
    after: &'a [String],
    entry: &'a str,
    probe: &'a str,
    condition: &'a str,
    repeat: u32,
    params: &'a Params,
    swept: &'a Case,
    /// Of a step that measures a whole sweep.
    #[serde(skip_serializing_if = "Option::is_none")]
    points: Option<Vec<&'a Case>>,
    backend: Backend,
    device: Option<&'a crate::base::model::DeviceSelector>,
    cpu: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    with: Vec<&'a str>,
    estimated_seconds: f64,
    timeout_s: f64,
}

impl<'a> Schedule<'a> {
    fn summary(&self) -> String {
        let Needs { seconds, host_bytes, device_bytes, disk_bytes } = self.total;
        let [host, device, disk] = [host_bytes, device_bytes, disk_bytes].map(format_bytes);
        let (steps, time) = (counted(self.steps.len(), "step"), format_seconds(seconds.ceil()));
        format!(
            "{steps}, estimated time {time}; peak memory {device} on the device and {host} on the host; {disk} of disk"
        )
    }

    fn notes(&self) -> Vec<String> {
        let say = |when: &str, hooks: &[Hook]| {
            Vec::from_iter(hooks.iter().map(|it| format!("{when} runs {:?}.", it.program.run)))
        };
        let hooks = [say("First, setup", &self.plan.setup), say("Last, teardown", &self.plan.teardown)].concat();
        [plan::caveats(self.plan, &self.total, self.is_sized_here), hooks, nightly::describe(self.plan)].concat()
    }

    fn refusal(&self) -> Option<&str> {
        self.here.as_ref()?.refusal.as_deref()
    }

    /// Whether the plan fits this machine as it is now.
    fn verdict(&self) -> Option<String> {
        let here = self.here.as_ref()?;
        let [available, floor] = [here.available_bytes, here.floor_bytes].map(format_bytes);
        let setup = if self.plan.setup.is_empty() { "" } else { " Its setup may free enough." };
        match &here.refusal {
            Some(why) => Some(format!("It would be refused here: {}.{setup}", printable(why))),
            None => {
                self.is_sized_here.then(|| format!("It fits here: {available} is available, and the floor is {floor}."))
            }
        }
    }

    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        let description = self.plan.description.as_ref().map_or(String::new(), |text| format!(": {text}"));
        writeln!(out, "{}\n", printable(&format!("{}{description}", self.plan.name)))?;
        let mut table = Table::new([""; 0], ["#", "starts at", "takes"])
            .with_text_columns(["kind", "step"])
            .with_min_widths([6, 12, 12, 11]);
        let mut clock = 0.0;
        for (index, (step, room)) in self.steps.iter().zip(&self.rooms).enumerate() {
            let seconds = self.estimator.step(step, room).seconds;
            let on = |host: Option<&str>| host.map(|host| format!(" on {host}")).unwrap_or_default();
            let run = self.json_step(step, room).and_then(|step| Some(format!("  {:?}{}", step.run?, on(step.host))));
            let name = printable(&step.id) + &run.unwrap_or_default();
            table.row([
                (index + 1).to_string(),
                format_seconds(clock),
                format_seconds(seconds),
                step.kind.to_string(),
                name,
            ]);
            clock += seconds;
        }
        writeln!(out, "{}\n{}", table.text(), self.summary())?;
        self.notes().into_iter().chain(self.verdict()).try_for_each(|note| writeln!(out, "{note}"))
    }

    fn json_step(&self, step: &'a Step, room: &Room) -> Option<JsonStep<'a>> {
        let entry = self.estimator.entry(step)?;
        let point = entry.points.get(step.cell.point)?;
        Some(JsonStep {
            id: &step.id,
            kind: step.kind,
            after: &step.after,
            entry: &entry.id,
            probe: &entry.spec.name,
            condition: &step.cell.condition,
            repeat: step.cell.repeat,
            params: &point.params,
            swept: if entry.spec.sweeps_in_one_step { &UNSWEPT } else { &point.swept },
            points: entry.spec.sweeps_in_one_step.then(|| entry.points.iter().map(|point| &point.swept).collect()),
            backend: entry.settings.backend,
            device: entry.settings.devices.get(step.cell.device),
            cpu: step.cell.cpu,
            run: point.work.program().filter(|_| step.kind.measures()).map(|program| &program.run[..]),
            host: point.work.service().and_then(|service| service.host.as_deref()),
            with: point.with.iter().map(|service| service.id.as_str()).collect(),
            estimated_seconds: self.estimator.step(step, room).seconds,
            timeout_s: self.estimator.timeout_s(step, room),
        })
    }

    fn json(&self, out: &mut impl Write) -> io::Result<()> {
        let json = Json {
            plan: &self.plan.name,
            estimated_seconds: self.total.seconds,
            peak_host_bytes: self.total.host_bytes,
            peak_device_bytes: self.total.device_bytes,
            peak_disk_bytes: self.total.disk_bytes,
            refused: self.refusal(),
            notes: self.notes(),
            steps: self.steps.iter().zip(&self.rooms).filter_map(|(step, room)| self.json_step(step, room)).collect(),
        };
        serde_json::to_writer_pretty(&mut *out, &json)?;
        writeln!(out)
    }

    /// Each `after` edge, as a pair of indices into the steps.
    fn edges(&self) -> Vec<(usize, usize)> {
        let places: HashMap<_, _> = self.steps.iter().enumerate().map(|(index, step)| (&step.id, index)).collect();
        let pairs = self.steps.iter().enumerate().flat_map(|(to, step)| step.after.iter().map(move |id| (id, to)));
        pairs.filter_map(|(id, to)| Some((*places.get(id)?, to))).collect()
    }

    fn mermaid(&self, out: &mut impl Write) -> io::Result<()> {
        let escape = |c: char| {
            if c.is_alphanumeric() || " /=.,+-_".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
        };
        writeln!(out, "flowchart TD\n    %% {}", self.summary())?;
        for (index, step) in self.steps.iter().enumerate() {
            let label: String = printable(&step.id).chars().map(escape).collect();
            let (open, close) = if step.kind == StepKind::Probe { ('[', ']') } else { ('(', ')') };
            writeln!(out, "    s{index}{open}\"{label}\"{close}")?;
        }
        self.edges().into_iter().try_for_each(|(from, to)| writeln!(out, "    s{from} --> s{to}"))
    }

    fn dot(&self, out: &mut impl Write) -> io::Result<()> {
        let escape = |text: &str| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "digraph \"{}\" {{\n    label=\"{}\";", escape(&self.plan.name), self.summary())?;
        for (index, step) in self.steps.iter().enumerate() {
            let shape = if step.kind == StepKind::Probe { "box" } else { "ellipse" };
            writeln!(out, "    s{index} [label=\"{}\", shape={shape}];", escape(&step.id))?;
        }
        self.edges().into_iter().try_for_each(|(from, to)| writeln!(out, "    s{from} -> s{to};"))?;
        writeln!(out, "}}")
    }
}
