//! Gathers tensors into weights: a matrix with its scales and bias, or a layer's experts with all of theirs.

use indexmap::IndexMap;

use super::error::{Fault, damaged};
use super::packing::{Packing, Unpacked, unpack};
use super::tensor::{MAX_SIZE, Place, Role, Stage, Tensor, elements, split_at_expert};

#[derive(Debug, Clone)]
pub(super) struct Weight {
    pub layer: Option<u64>,
    pub module: String,
    pub role: Role,
    /// One expert's, and of the values that it stands for, however they are packed.
    pub rows: u64,
    pub columns: u64,
    pub encoding: &'static str,
    /// False if only its bytes are known, and `rows` and `columns` are those of the stored tensor.
    pub unpacked: bool,
    /// How many routed experts it holds.
    pub experts: Option<u64>,
    /// All of it, with its scales and its bias.
    pub bytes: u64,
    pub bias_bytes: u64,
    pub parameters: u64,
}

struct Module<'a> {
    role: Role,
    /// The tensors of its first expert, or all of them if they are not numbered.
    parts: Vec<(&'a str, &'a Tensor)>,
    first_expert: Option<u64>,
    experts: Vec<u64>,
    bytes: u64,
    bias_bytes: u64,
}

pub(super) fn gather<'a>(
    tensors: impl Iterator<Item = &'a Tensor> + Clone,
    place: impl Fn(&'a str) -> Place<'a>,
    packing: &Packing,
) -> Result<Vec<Weight>, Fault> {
    check_names(tensors.clone())?;
    let size = |tensor: &Tensor| tensor.bytes.max(tensor.elements()).saturating_mul(tensor.copies());
    if tensors.clone().map(size).fold(0, u64::saturating_add) > MAX_SIZE {
        damaged!("its tensors add up to more than a petabyte");
    }
    let mut modules = IndexMap::new();
    for tensor in tensors {
        let Place { layer, module, part, expert, role } = place(&tensor.name);
        let new = || Module { role, parts: vec![], first_expert: expert, experts: vec![], bytes: 0, bias_bytes: 0 };
        let module = modules.entry((layer, module)).or_insert_with(new);
        if expert == module.first_expert || module.first_expert.is_some_and(|first| tensor.twins.contains(&first)) {
            module.parts.push((part, tensor));
        }
        module.experts.extend(expert.iter().flat_map(|expert| tensor.twins.iter().chain([expert])));
        let bytes = tensor.bytes * tensor.copies();
        module.bytes += bytes;
        module.bias_bytes += if part == "bias" { bytes } else { 0 };
    }
    Ok(modules.into_iter().map(|((layer, name), module)| weight(layer, name, module, packing)).collect())
}

/// Refuses two tensors of one name, also where they have been folded.
fn check_names<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Result<(), Fault> {
    let mut experts = IndexMap::<_, Vec<_>>::new();
    for tensor in tensors {
        let numbered = split_at_expert(&tensor.name).map(|(before, number, after)| ((before, Some(after)), number));
        let (name, number) = numbered.unwrap_or(((&tensor.name, None), 0));
        experts.entry(name).or_default().extend(tensor.twins.iter().copied().chain([number]));
    }
    for ((before, after), mut numbers) in experts {
        numbers.sort_unstable();
        if let Some(pair) = numbers.windows(2).find(|pair| pair[0] == pair[1]) {
            let rest = after.map(|after| format!(".experts.{}.{after}", pair[0])).unwrap_or_default();
            damaged!("it has two tensors named `{before}{rest}`");
        }
    }
    Ok(())
}

fn weight(layer: Option<u64>, name: String, mut module: Module, packing: &Packing) -> Weight {
    module.experts.sort_unstable();
    module.experts.dedup();
    let numbered = module.experts.len() as u64;
    let Unpacked { shape, encoding, known, other_parameters } = unpack(&module.parts, packing);
    let only_vectors = module.parts.iter().all(|(_, tensor)| tensor.is_vector());
    let mut role = match module.role {
        Role::Unnamed if only_vectors && numbered == 0 => Role::Whole,
        Role::Unnamed => Role::Unknown,
        Role::Product(_) if only_vectors && known && module.bytes == module.bias_bytes => Role::Whole,
        // Some models stack their experts under the names of a dense network.
        Role::Product(Stage::Up) if shape.len() == 3 => Role::Product(Stage::ExpertUp),
        Role::Product(Stage::Down) if shape.len() == 3 => Role::Product(Stage::ExpertDown),
        role => role,
    };
    let routed = matches!(role, Role::Product(Stage::ExpertUp | Stage::ExpertDown));
    let (experts, own_shape) = match &shape[..] {
        own if routed && numbered > 0 => (Some(numbered), own),
        [stacked, own @ ..] if routed && *stacked > 0 && own.len() == 2 => (Some(*stacked), own),
        own => (None, own),
    };
    if routed && experts.is_none() {
        role = Role::Unknown;
    }
    let (columns, outer) = own_shape.split_last().unwrap_or((&1, &[]));
    Weight {
        layer,
        module: name,
        role,
        rows: elements(outer),
        columns: *columns,
        encoding,
        unpacked: known,
        experts,
        bytes: module.bytes,
        bias_bytes: module.bias_bytes,
        parameters: elements(&shape).saturating_add(other_parameters).saturating_mul(numbered.max(1)),
    }
}
