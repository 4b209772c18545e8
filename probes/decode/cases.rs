//! The tokens that the parameters ask for, and the time and memory that replaying them takes.

use camino::Utf8Path;

use super::chain::{Chain, replayed_columns};
use super::format::Format;
use super::replay::UPLOAD_BYTES;
use super::shapes::{NAMES, SHAPES};
use crate::base::lists::{grouped, unique};
use crate::base::llm::{self, Matrix, Read, Token};
use crate::base::model::{Needs, Params, Room};
use crate::base::units::printable;
use crate::probes::memory::sizes::Sizes;

/// One model in one format.
pub struct Subject {
    pub shape: String,
    /// That of most of the bytes that a token reads.
    pub format: String,
    pub token: Token,
    /// Where the replay differs from the real model.
    pub differences: Vec<String>,
}

pub fn depths(params: &Params) -> Vec<u64> {
    params.list("depths").iter().filter_map(|depth| depth.as_u64()).collect()
}

fn matrices(token: &Token) -> impl Iterator<Item = &Matrix> {
    token.reads.iter().flat_map(|read| if let Read::Products(matrices) = read { &matrices[..] } else { &[] })
}

fn requantised(mut token: Token, format: Format) -> Token {
    for read in &mut token.reads {
        let Read::Products(matrices) = read else { continue };
        matrices.iter_mut().for_each(|it| *it = format.matrix(it.rows, it.columns, it.experts));
    }
    token
}

/// The types that have no kernel, each with those that stand in for it, the widths that no kernel has, and any recurrent state.
fn differences(token: &Token) -> Vec<String> {
    let foreign = matrices(token).filter(|matrix| matrix.encoding.parse::<Format>().is_err());
    let stand_ins = grouped(foreign.map(|matrix| ((&matrix.encoding, Format::nearest(matrix).to_string()), ())));
    let stand_in = |((own, nearest), _)| format!("{own} has no kernel, and is replayed as the same bytes of {nearest}");
    let has_state = token.reads.iter().any(|read| matches!(read, Read::State { .. }));
    let state = has_state.then(|| "its recurrent state is read twice, and not written".to_owned());
    let widths = matrices(token).map(|it| (it.columns, replayed_columns(Format::nearest(it), it.columns)));
    let changed = unique(widths.filter(|(own, replayed)| own != replayed)).into_iter();
    let changed = changed
        .map(|(own, replayed)| format!("rows of {own} weights are replayed as the same bytes in rows of {replayed}"));
    stand_ins.into_iter().map(stand_in).chain(changed).chain(state).collect()
}

fn of_file(path: &Utf8Path, formats: &[Format]) -> Result<Vec<Subject>, String> {
    if path.iter().any(|part| part.starts_with("hf:")) {
        return Err("model cannot be on the hub: download its config.json, and give that with formats".into());
    }
    let model = llm::open(path).map_err(|error| error.to_string())?;
    let token = model.token();
    let encodings = grouped(matrices(&token).map(|matrix| (&matrix.encoding, matrix.bytes_per_token())));
    let most = encodings.into_iter().max_by_key(|(_, bytes)| bytes.iter().sum::<u64>());
    let (own, _) = most.ok_or_else(|| format!("{path} has no matrix that a token reads: see \"echolock model\""))?;
    let shape = match printable(llm::short_name(path)) {
        name if NAMES.contains(&name.as_str()) => format!("{name} (file)"),
        name => name,
    };
    let subject = |format: String, token: Token| {
        let unknown = model.unknown.iter().map(|unknown| format!("{} is not understood", unknown.what));
        Subject {
            shape: shape.clone(),
            format,
            differences: differences(&token).into_iter().chain(unknown).collect(),
            token,
        }
    };
    Ok(match formats {
        [] => vec![subject(own.parse::<Format>().map_or(own.clone(), |format| format.to_string()), token.clone())],
        _ => formats.iter().map(|format| subject(format.to_string(), requantised(token.clone(), *format))).collect(),
    })
}

pub fn subjects(params: &Params) -> Result<Vec<Subject>, String> {
    let names = |key| params.list(key).iter().filter_map(|name| name.as_str());
    let formats: Vec<Format> = names("formats").filter_map(|name| name.parse().ok()).collect();
    let mut shapes: Vec<_> = names("shapes").filter_map(|name| SHAPES.iter().find(|it| it.name == name)).collect();
    let mut subjects = params.text("model").map_or(Ok(Vec::new()), |path| of_file(path.as_ref(), &formats))?;
    if shapes.is_empty() && subjects.is_empty() {
        shapes.push(&SHAPES[0]);
    }
    for shape in shapes {
        for format in if formats.is_empty() { std::slice::from_ref(&shape.format) } else { &formats } {
            let token = shape.token(*format);
            let differences = differences(&token);
            subjects.push(Subject { shape: shape.name.into(), format: format.to_string(), token, differences });
        }
    }
    Ok(subjects)
}

/// A model that cannot be read counts for nothing, and its step then says why.
pub fn needs(params: &Params, room: &Room) -> Needs {
    let (seconds, read_bytes) = (params.number("seconds").unwrap_or_default(), Sizes::new(params, room).device);
    // What slow hardware manages, in bytes a second: making weights, and reading them.
    let (making, reading) = (2e9, if room.host_only { 10e9 } else { 100e9 });
    let mut needs = Needs { seconds: 1.0 + 2.0 * seconds, device_bytes: read_bytes, ..Needs::default() };
    for subject in subjects(params).unwrap_or_default() {
        for depth in depths(params) {
            let (held, read) = Chain::sizes(&subject.token, depth);
            needs.seconds += 1.7 * seconds + held as f64 / making + 20.0 * read as f64 / reading;
            needs.device_bytes = needs.device_bytes.max(held);
        }
    }
    Needs { host_bytes: 2 * UPLOAD_BYTES, ..needs }
}
