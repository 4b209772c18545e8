//! What `selftest` gives this probe in the place of a user's plan: a copy of an array of each type.

use strum::VariantArray;

use crate::base::model::{
    ArgKind, BufferArg, DataType, Fill, KernelArg, KernelCode, LaunchShape, Params, Point, Reference, SourceFile,
    Sources, Tolerance, Usage, UserKernel, Work,
};
use crate::measure::backend::Language;
use crate::measure::harness::tags;

const BYTES: u64 = 40_008;
const THREADS: u32 = 64;

/// The shader's text for an array of this type, and the bytes that one of its threads copies.
fn shader(data_type: DataType) -> (String, u64) {
    let (word, bytes) = match data_type {
        DataType::F32 => ("alias Word = f32;", 4),
        DataType::F64 => ("enable wgpu_f64; alias Word = f64;", 8),
        DataType::U64 | DataType::I64 => ("alias Word = u64;", 8),
        _ => ("alias Word = u32;", 4),
    };
    (format!("{word}\n{}", include_str!("../../shaders/sample.wgsl")), bytes)
}

pub fn sweep(language: Language, params: &Params) -> (Vec<Point>, Sources) {
    let mut sources = Sources::new();
    let point = |&data_type: &DataType| {
        let (file, (text, word_bytes), block) = match language {
            Language::Ptx => ("sample.ptx".into(), (crate::ptx!("sample").text.into(), 4), Some([THREADS, 1, 1])),
            _ => (format!("sample-{data_type}.wgsl"), shader(data_type), None),
        };
        sources.insert(file.clone().into(), SourceFile::Text(text));
        let words = BYTES / word_bytes;
        let code =
            |entry: &str| KernelCode { file: file.clone().into(), entry: entry.into(), build: Default::default() };
        let launch = LaunchShape { grid: [(words as u32).div_ceil(THREADS), 1, 1], block, shared_bytes: 0 };
        let buffer = |name: &str, usage, fill| {
            let tolerance = Tolerance { rel: if data_type.is_float() { 0.01 } else { 0.0 }, abs: 0.0 };
            let buffer =
                BufferArg { shape: vec![BYTES / data_type.bytes() as u64], usage, fill, fixed: false, tolerance };
            KernelArg { name: name.into(), data_type, kind: ArgKind::Buffer(buffer) }
        };
        let kernel = UserKernel {
            code: code("sample_forward"),
            launch,
            defines: Default::default(),
            args: vec![
                buffer("x", Usage::In, Some(Fill::Uniform { min: 1.0, max: 100.0 })),
                buffer("y", Usage::Out, None),
                KernelArg { name: "words".into(), data_type: DataType::U32, kind: ArgKind::Scalar(words) },
            ],
            reference: Some(Reference::Kernel { code: code("sample_backward"), launch, shares_launch: false }),
            bytes: None,
            flops: None,
        };
        let swept = tags([("type", data_type.to_string().into())]);
        Point { swept, params: params.clone(), work: Work::Kernel(Box::new(kernel)), ..Point::default() }
    };
    (DataType::VARIANTS.iter().map(point).collect(), sources)
}
