//! Whole matrix products through cuBLASLt, with every element of every one checked.

mod operands;
mod oracle;
mod products;
mod shapes;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::LazyLock;

use operands::{DATA, Data, FORMATS};
use products::{Arena, KERNELS, MAX_PRODUCTS, Problem, Products, WORKSPACE_BYTES};
use shapes::{BEST, Prefill, Shape, Shapes};

use super::mma::format::Format;
use super::windows::{self, BURST, REST, SUSTAINED, WINDOWS, Windows};
use super::{Probe, Run};
use crate::base::lists::unique;
use crate::base::model::{
    Backend, Case, CaseRole, Kind, MAX_DIMENSION, MetricRole, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room,
};
use crate::base::units::{GIB, KIB, MIB, format_bytes};
use crate::measure::backend::{self, Algorithm};
use crate::measure::harness::{Harness, Measured, Result, Stop, Trial, WarmUp, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: || KERNELS.iter().collect(),
        selftest: &[
            ("shapes", "32x48x64,best"),
            ("size", "16KiB"),
            ("search", "1ms"),
            ("seconds", "2ms"),
            ("burst", "2ms"),
        ],
    },
};

const TOKENS: Kind = Kind::Count(1, MAX_DIMENSION as u64);
/// How many of the library's suggestions are tried.
const ALGORITHMS: usize = 8;
/// What the library takes for its own kernels, on the device and on the host.
const LIBRARY_BYTES: u64 = 256 * MIB;
/// The smallest search fits in this.
const LEAST_SPACE: u64 = 16 * KIB;

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "What whole matrix products reach through cuBLASLt: at given shapes, a model's, and the best",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda],
    params: [
        ParamSpec { name: "formats", kind: Kind::List(&Kind::Choice(&FORMATS)), default: None, help: "By default all" },
        ParamSpec {
            name: "shapes",
            kind: Kind::List(&Kind::Dimensions(&shapes::WORDS)),
            default: None,
            help: "Each is MxNxK, `best` for a search, or a model. Without this or `model`, 8192x8192x8192 and `best`",
        },
        ParamSpec {
            name: "model",
            kind: Kind::Path,
            default: None,
            help: "A GGUF file, a safetensors folder or a config.json, for the shapes of its prefill",
        },
        ParamSpec { name: "tokens", kind: TOKENS, default: Some("512"), help: "In one batch of a model's prefill" },
        ParamSpec { name: "data", kind: Kind::List(&Kind::Choice(&DATA)), default: None, help: "By default both" },
        ParamSpec {
            name: "search",
            kind: Kind::Duration,
            default: Some("1s"),
            help: "Of each format's search for the best shape. That for a shape's best algorithm takes a quarter",
        },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "The memory for matrices, unless one product needs more. By default 1 GiB, or what fits",
        },
    ]
    .into_iter()
    .chain(windows::PARAMS)
    .collect(),
    metrics: vec![
        MetricSpec::higher(
            "throughput",
            "TFLOPS",
            "The rate of whole products, from memory to memory, through cuBLASLt",
        )
        .headline()
        .uneven()
        .role(MetricRole::LibraryRate),
        MetricSpec::higher("prefill", "tok/s", "Prompt tokens a second, if a model's layers did only their products")
            .headline(),
        windows::energy_metric(),
    ],
    case_keys: vec![
        ("format".into(), Kind::Choice(&FORMATS)),
        ("shape".into(), Kind::Text),
        ("tokens".into(), TOKENS),
        ("data".into(), Kind::Choice(&DATA)),
        ("window".into(), Kind::Choice(&WINDOWS)),
    ],
    case_roles: &[(CaseRole::Sustained, "window", "sustained"), (CaseRole::Integers, "format", "int8")],
    needs,
    ..ProbeSpec::named("gemm")
});

fn formats(params: &Params) -> impl Iterator<Item = Format> {
    FORMATS.into_iter().filter(|name| params.selects("formats", name)).filter_map(Format::named)
}

fn data(params: &Params) -> impl Iterator<Item = Data> {
    Data::ALL.into_iter().filter(|data| params.selects("data", data.name()))
}

/// The memory for matrices.
fn space(params: &Params, shapes: &Shapes, room: &Room) -> u64 {
    let largest = |products| {
        let of_format = |format| shapes.fixed.iter().map(move |shape| shape.space(format, products));
        formats(params).flat_map(of_format).max().unwrap_or(0)
    };
    let allowed = params.size("size", room.device_bytes).unwrap_or(GIB.min(room.device_bytes / 4));
    let wanted = if shapes.searches { allowed } else { allowed.min(largest(MAX_PRODUCTS)) };
    wanted.max(largest(1)).max(LEAST_SPACE).next_multiple_of(4)
}

/// A model that cannot be read counts for nothing, and its step then says why.
fn needs(params: &Params, room: &Room) -> Needs {
    let (shapes, search) = (Shapes::of(params).unwrap_or_default(), params.number("search").unwrap_or_default());
    let each_shape = search / 3.0 + data(params).count() as f64 * windows::estimated_seconds(params);
    let each_format = shapes.fixed.len() as f64 * each_shape + f64::from(shapes.searches) * (1.5 * search + each_shape);
    let space = space(params, &shapes, room);
    let searched = shapes.searches.then_some(shapes::SEARCHED_DEPTHS);
    let depths: u64 = unique(shapes.fixed.iter().map(|shape| u64::from(shape.0[2]))).into_iter().chain(searched).sum();
    // Each K has the lines of two operands, with up to 4 bytes an element. The host also has their values, twice while thinning.
    let lines = 2 * u64::from(oracle::LINES) * 4 * depths;
    Needs {
        seconds: 2.0 + windows::estimated_seconds(params) + formats(params).count() as f64 * each_format,
        // The scales of a search's shapes lie beside the matrices.
        device_bytes: space + space / 4 + lines + WORKSPACE_BYTES + LIBRARY_BYTES,
        host_bytes: LIBRARY_BYTES + 3 * lines,
        disk_bytes: 0,
    }
}

/// A shape in a format, and the library's fastest algorithm for it.
struct Tuned {
    format: Format,
    /// The shape, or `best`, since a search may find another each night.
    name: String,
    shape: Shape,
    algorithm: Algorithm,
}

fn case_of(format: Format, shape: &str) -> Case {
    tags([("format", format.name().into()), ("shape", shape.into())])
}

struct Cases<'a> {
    harness: &'a Harness<'a>,
    arena: Arena<'a>,
    windows: Windows<'a>,
    /// What the searches run on.
    data: Data,
    is_hot: Cell<bool>,
}

impl Cases<'_> {
    /// The candidate that does the most in a burst.
    fn fastest<'p>(&self, name: &str, seconds: f64, candidates: &[(String, Products<'p>)]) -> Result<Products<'p>> {
        let bursts =
            candidates.iter().map(|(label, products)| Ok((label.clone(), self.windows.burst(products, REST)?)));
        Ok(self.harness.fastest(name, seconds, bursts.collect::<Result<_>>()?)?.trial.clone())
    }

    fn search_seconds(&self) -> f64 {
        self.harness.params().number("search").unwrap_or_default()
    }

    fn best_shape(&self, format: Format) -> Result<Shape> {
        let (mut candidates, mut lacking) = (Vec::new(), Stop::Unsupported("no shape fits in `size`".into()));
        for shape in shapes::candidates(format, self.harness.info().units.unwrap_or(1), self.arena.bytes()) {
            let products = self.arena.products(Problem { format, data: self.data, shape })?;
            match products.algorithms(1) {
                Ok(found) => candidates.push((shape.to_string(), products.with(found[0]))),
                Err(unsupported @ Stop::Unsupported(_)) => lacking = unsupported,
                Err(stop) => return Err(stop),
            }
        }
        if candidates.is_empty() {
            return Err(lacking);
        }
        let (name, tried) = (format.name(), candidates.len());
        let best = self.fastest(&format!("shape ({name})"), self.search_seconds(), &candidates)?.problem.shape;
        let within = format_bytes(self.arena.bytes());
        self.harness.note(format!("In {name}, the best of {tried} shapes that fit in {within} was {best}."));
        Ok(best)
    }

    /// Without a shape, it searches for the best.
    fn tune(&self, format: Format, shape: Option<Shape>) -> Option<Tuned> {
        let name = shape.map_or(BEST.into(), |shape| shape.to_string());
        let case = case_of(format, &name);
        self.harness.case(&["throughput"], &case, || {
            let shape = shape.map_or_else(|| self.best_shape(format), Ok)?;
            let products = self.arena.products(Problem { format, data: self.data, shape })?;
            let candidate = |(rank, algorithm)| (format!("suggestion {rank}"), products.clone().with(algorithm));
            let candidates = Vec::from_iter((1..).zip(products.algorithms(ALGORITHMS)?).map(candidate));
            let search = format!("algorithm ({})", SPEC.show_case(&case));
            let algorithm = self.fastest(&search, self.search_seconds() / 4.0, &candidates)?.algorithm();
            // In fp8 and nvfp4 the bound on normal data would pass a product that lacks a few terms.
            let exact = self.arena.products(Problem { format, data: Data::Integers, shape })?.with(algorithm);
            exact.attempt(self.harness.device(), self.harness.nonce())?;
            Ok(Tuned { format, name, shape, algorithm })
        })
    }

    /// An H200 holds its clock for most of a second before its power cap acts, and then overshoots. So the first sustained
    /// series waits for as long as it will last.
    fn heated<'p>(&self, products: Products<'p>) -> Result<Products<'p>> {
        let products = products.sustained();
        if !self.is_hot.replace(true) {
            self.harness.warm_up(&products, WarmUp::For(windows::seconds(self.harness.params(), SUSTAINED)))?;
        }
        Ok(products)
    }

    /// Every shape of one format, on one kind of data in one window, and the prefills that follow from them.
    fn measure(&self, tuned: &[Tuned], data: Data, window: &str, prefills: &[Prefill]) {
        let (harness, format) = (self.harness, tuned[0].format);
        let case = |shape: &str| {
            case_of(format, shape)
                .into_iter()
                .chain(tags([("data", data.name().into()), ("window", window.into())]))
                .collect()
        };
        let measure = |it: &Tuned| {
            let case: Case = case(&it.name);
            let measure = || {
                let products = self.arena.products(Problem { format, data, shape: it.shape })?.with(it.algorithm);
                match window {
                    BURST => self.windows.measure_burst(&case, &products, REST),
                    _ => self.windows.measure_sustained(&case, &self.heated(products)?),
                }
            };
            Some((it.name.clone(), harness.case(&["throughput"], &case, measure)?))
        };
        let measured: HashMap<String, Measured> = tuned.iter().filter_map(measure).collect();
        let tokens = harness.params().count("tokens").unwrap_or(1);
        for Prefill { model, products } in prefills {
            let mut case: Case = case(model);
            case.insert("tokens".into(), tokens.into());
            harness.case(&["prefill"], &case, || {
                let (mut seconds, mut from) = (0.0, Vec::new());
                for (shape, count) in products {
                    let lacking = || Stop::Unsupported(format!("its products of {shape} have no figure"));
                    let rate = measured.get(&shape.to_string()).ok_or_else(lacking)?;
                    seconds += *count as f64 * shape.operations() / (rate.median * 1e12);
                    from.push(rate);
                }
                harness.derive("prefill", &case, tokens as f64 / seconds, &from)
            });
        }
    }
}

fn run(harness: &Harness) -> Result<()> {
    let params = harness.params();
    let shapes = Shapes::of(params).map_err(Stop::Failed)?;
    let library = match harness.device().matrix_library() {
        Err(backend::Error::Unsupported(reason)) => {
            harness.case(&["throughput"], &Case::new(), || Err::<(), _>(Stop::Unsupported(reason)));
            return Ok(());
        }
        loaded => loaded?,
    };
    harness.note(format!("The products are those of {}.", library.describe()));
    let arena = Arena::new(harness, space(params, &shapes, &harness.job.room))?;
    let (windows, is_hot) = (Windows::new(harness), Cell::new(false));
    let cases = Cases { harness, arena, windows, data: data(params).next().unwrap_or(Data::Normal), is_hot };
    let asked = || shapes.fixed.iter().copied().map(Some).chain(shapes.searches.then_some(None));
    let tuned =
        Vec::from_iter(formats(params).map(|format| Vec::from_iter(asked().filter_map(|it| cases.tune(format, it)))));
    for window in windows::chosen(params) {
        for of_format in tuned.iter().filter(|tuned| !tuned.is_empty()) {
            data(params).for_each(|data| cases.measure(of_format, data, window, &shapes.prefills));
        }
    }
    Ok(())
}
