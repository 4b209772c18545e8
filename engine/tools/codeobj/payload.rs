//! Decodes one stored payload, and parses it into an [`Object`].

use super::codec::Codec;
use super::contents::Parsed;
use super::span::Span;
use super::walk::Format;
use super::{Contents, Coverage, Kind, Linkage, Object, Problem, Reader, Target, amdgpu, cubin, ptx, sha256};

/// An object as its container describes it.
pub struct Payload<'a> {
    pub kind: Kind,
    pub target: Option<Target>,
    pub span: Span<'a>,
    /// The size that the container gives. It is more than `span` has if the file is truncated.
    pub declared_bytes: u64,
    /// Its compression, and the size that it should decode to.
    pub packed: Option<(Codec, u64)>,
    /// It decodes to a bundle of further payloads. It is listed as an object only if that decoding fails.
    pub is_bundle: bool,
    pub begins_module: bool,
    /// Why it is not to be read.
    pub refused: Option<Problem>,
}

impl<'a> Payload<'a> {
    pub fn plain(kind: Kind, span: Span<'a>) -> Self {
        let declared_bytes = span.len();
        Self {
            kind,
            target: None,
            span,
            declared_bytes,
            packed: None,
            is_bundle: false,
            begins_module: false,
            refused: None,
        }
    }

    fn unread(&self) -> Object {
        Object {
            kind: self.kind,
            target: self.target.clone(),
            target_mismatch: None,
            module: self.begins_module.into(),
            member: None,
            linkage: if Object::is_in_unlinked_section(&self.span.place) { Linkage::Unlinked } else { Linkage::Whole },
            place: self.span.place.clone(),
            offset: self.span.offset,
            offset_in: self.span.stream.clone(),
            compression: self.packed.map(|(codec, _)| codec),
            stored_bytes: self.span.len(),
            bytes: None,
            sha256: None,
            ptx_version: None,
            toolkit: None,
            coverage: Coverage::Partial,
            problems: Vec::new(),
            kernels: Vec::new(),
        }
    }

    /// As many of its bytes as can be decoded, and the problem if that is not all of them.
    fn decode<'b>(&'b self, buffer: &'b mut Vec<u8>) -> (&'b [u8], Option<Problem>) {
        let (stored, declared) = (self.span.len(), self.declared_bytes);
        let cut = (stored < declared)
            .then(|| Problem::damaged(format!("it is cut short, after {stored} of its {declared} bytes")).at(stored));
        let Some((codec, size)) = self.packed else { return (self.span.bytes, cut) };
        let damage = codec.decode(self.span.bytes, size as usize, buffer).err();
        (buffer, cut.or(damage))
    }
}

impl Reader<'_> {
    pub(super) fn payload(&self, payload: &Payload, buffer: &mut Vec<u8>) -> Contents {
        let mut object = payload.unread();
        let alone = |object| Contents { objects: vec![object], problems: Vec::new() };
        if let Some(problem) = payload.refused.clone().or_else(|| self.budget.check_cancelled().err()) {
            object.problems.push(payload.span.locate(problem));
            return alone(object);
        }
        // NVIDIA's LTO-IR is scrambled as well as compressed.
        let (bytes, damage) = match payload.kind {
            Kind::Ir if payload.packed.is_some() => (&[][..], None),
            _ => payload.decode(buffer),
        };
        object.problems.extend(damage.map(|problem| payload.span.locate(problem)));
        if payload.is_bundle {
            let contents = self.decoded_bundle(payload, bytes);
            if !contents.objects.is_empty() || object.problems.is_empty() {
                return Contents { problems: [object.problems, contents.problems].concat(), ..contents };
            }
            return alone(object);
        }
        // A fatbin ends PTX with NULs, which are not part of it.
        let bytes = if payload.kind == Kind::Ptx { ptx::without_padding(bytes) } else { bytes };
        let whole = object.problems.is_empty() && (payload.kind != Kind::Ir || payload.packed.is_none());
        self.parse(payload, bytes, &mut object);
        object.coverage = Coverage::of(object.problems.is_empty());
        if whole {
            object.bytes = Some(bytes.len() as u64);
            object.sha256 = self.options.hash_objects.then(|| sha256(bytes));
            self.options.sink.inspect(|sink| sink(&object, bytes));
        }
        alone(object)
    }

    fn decoded_bundle(&self, payload: &Payload, bytes: &[u8]) -> Contents {
        let name = format!("CCOB@{:#x}", payload.span.offset);
        let mut contents = self.container(Format::Modules, &payload.span.decoded(name.as_bytes(), bytes));
        for object in &mut contents.objects {
            object.compression = object.compression.or(payload.packed.map(|(codec, _)| codec));
        }
        contents
    }

    fn parse(&self, payload: &Payload, bytes: &[u8], object: &mut Object) {
        let mut parsed = Parsed::default();
        let ended = match payload.kind {
            Kind::Cubin => cubin::read(bytes, &self.budget, &mut parsed),
            Kind::Ptx => ptx::read(bytes, &self.budget, &mut parsed),
            Kind::Amdgpu => amdgpu::read(bytes, &self.budget, &mut parsed),
            Kind::Ir => Err(Problem::unsupported("it is intermediate code for a linker, whose kernels are not read")),
        };
        for problem in parsed.problems.into_iter().chain(ended.err()) {
            object.problems.push(match payload.packed.is_some() && payload.kind != Kind::Ir {
                true => Problem { offset_in: Some("the decoded payload".into()), ..problem },
                false => payload.span.locate(problem),
            });
        }
        match (parsed.target, &payload.target) {
            (Some(inner), Some(outer)) => {
                let (target, mismatch) = inner.reconcile(outer, parsed.knows_suffix);
                (object.target, object.target_mismatch) = (Some(target), mismatch.then(|| outer.clone()));
            }
            (inner, outer) => object.target = inner.or_else(|| outer.clone()),
        }
        if parsed.is_unlinked {
            object.linkage = Linkage::Unlinked;
        }
        (object.ptx_version, object.toolkit, object.kernels) = (parsed.ptx_version, parsed.toolkit, parsed.kernels);
    }
}
