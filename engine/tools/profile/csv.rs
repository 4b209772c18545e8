//! ncu's CSV, from its raw page (a row to a launch) or its details page (a row to a metric).
//!
//! ncu writes numbers as the user's locale does, so `1.024` may be 1024 or just over 1. The decimal mark is inferred
//! from the whole file.

use std::collections::BTreeMap;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::Figure;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProfiledLaunch {
    pub name: String,
    /// As ncu gives them: `(256, 1, 1)`.
    pub grid: String,
    pub block: String,
    pub sm: Option<u32>,
    pub figures: BTreeMap<Figure, f64>,
}

/// One figure of one launch, as it was written.
struct Cell {
    launch: usize,
    figure: Figure,
    metric: String,
    unit: String,
    text: String,
}

/// The text from the CSV header on, and its delimiter, which a spreadsheet may have changed. ncu's messages and the
/// program's own output come before the header.
fn table(text: &str) -> Option<(&str, u8)> {
    let mut rest = text;
    for line in text.split_inclusive('\n') {
        let after_id = line.trim_start().trim_start_matches('"').strip_prefix("ID");
        let delimiter = after_id.and_then(|after| after.trim_start_matches(['"', ' ']).bytes().next());
        if let Some(delimiter) = delimiter.filter(|byte| b",;\t".contains(byte) && line.contains("Kernel Name")) {
            return Some((rest, delimiter));
        }
        rest = &rest[line.len()..];
    }
    None
}

/// The decimal mark, if this value can be read in only one way.
fn proven_mark(cell: &Cell) -> Option<char> {
    let (whole, fraction) = cell.text.rsplit_once(['.', ','])?;
    let (last, other) = if cell.text[whole.len()..].starts_with('.') { ('.', ',') } else { (',', '.') };
    if whole.contains(last) {
        return Some(other);
    }
    let could_group = fraction.len() == 3 && !whole.starts_with('0') && whole.len() <= 3 && cell.unit != "%";
    (!could_group).then_some(last)
}

fn value(cell: &Cell, mark: Option<char>) -> Result<Option<f64>, String> {
    let Cell { metric, unit, text, .. } = cell;
    let bare = text.trim_start_matches("(!)").trim().to_lowercase();
    if matches!(&*bare, "" | "n/a" | "nan" | "-nan" | "inf" | "no data") {
        return Ok(None);
    }
    let mark = match mark {
        None if bare.contains(['.', ',']) => {
            return Err(format!(
                "{metric} is \"{text}\", whose mark may be for thousands or for decimals; run ncu with LC_ALL=C"
            ));
        }
        mark => mark.unwrap_or('.'),
    };
    let grouping = |it: &char| *it != mark && (matches!(it, '.' | ',' | '\'' | '’') || it.is_whitespace());
    let plain: String = bare.chars().filter(|it| !grouping(it)).map(|it| if it == mark { '.' } else { it }).collect();
    let number = plain.parse::<f64>().ok().filter(|number| number.is_finite());
    let number = number.ok_or_else(|| format!("{metric} is \"{text}\", which is not a number"))?;
    let scale =
        cell.figure.scale(unit).ok_or_else(|| format!("{metric} is in \"{unit}\", which is not a unit of it"))?;
    Ok(Some(number * scale))
}

/// Empty if the text holds no table.
pub fn launches(text: &str) -> Result<Vec<ProfiledLaunch>, String> {
    let Some((table, delimiter)) = table(text) else { return Ok(Vec::new()) };
    let mut reader =
        ReaderBuilder::new().delimiter(delimiter).flexible(true).trim(Trim::All).from_reader(table.as_bytes());
    let header = reader.headers().map_err(|error| error.to_string())?.clone();
    let column = |name: &str| header.iter().position(|heading| heading == name);
    let [name, grid, block, capability, metric, unit, value_at] =
        ["Kernel Name", "Grid Size", "Block Size", "CC", "Metric Name", "Metric Unit", "Metric Value"].map(column);
    let field = |row: &StringRecord, at: Option<usize>| at.and_then(|at| row.get(at)).unwrap_or_default().to_owned();
    let of_metrics: Vec<_> = header
        .iter()
        .enumerate()
        .filter(|(_, heading)| heading.contains("__") && heading.parse::<Figure>().is_ok())
        .collect();

    let (mut launches, mut cells) = (Vec::new(), Vec::new());
    let (mut units, mut last_id) = (StringRecord::new(), None);
    for row in reader.records() {
        let row = row.map_err(|error| error.to_string())?;
        let Ok(id) = field(&row, Some(0)).replace(['.', ','], "").parse::<u64>() else {
            if launches.is_empty() && row.get(0) == Some("") && row.iter().any(|unit| !unit.is_empty()) {
                units = row;
            }
            continue;
        };
        if value_at.is_none() && of_metrics.last().is_some_and(|(at, _)| *at >= row.len()) {
            return Err(format!("the row of launch {id} is cut short"));
        }
        if last_id.replace(id) != Some(id) || value_at.is_none() {
            let sm = field(&row, capability)
                .split_once(['.', ','])
                .and_then(|(major, minor)| format!("{major}{minor}").parse().ok());
            let figures = BTreeMap::new();
            launches.push(ProfiledLaunch {
                name: field(&row, name),
                grid: field(&row, grid),
                block: field(&row, block),
                sm,
                figures,
            });
        }
        let mut keep = |metric: String, unit, text| {
            let cell = |figure| Cell { launch: launches.len() - 1, figure, metric: metric.clone(), unit, text };
            cells.extend(metric.parse::<Figure>().ok().map(cell));
        };
        keep(field(&row, metric), field(&row, unit), field(&row, value_at));
        of_metrics.iter().for_each(|&(at, metric)| keep(metric.into(), field(&units, Some(at)), field(&row, Some(at))));
    }
    let mark = cells.iter().find_map(proven_mark);
    for cell in &cells {
        if proven_mark(cell).is_some_and(|own| Some(own) != mark) {
            return Err(format!("{} is \"{}\", and other numbers have another decimal mark", cell.metric, cell.text));
        }
        launches[cell.launch].figures.extend(value(cell, mark)?.map(|value| (cell.figure, value)));
    }
    Ok(launches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(unit: &str, duration: &str, share: &str) -> Result<Vec<f64>, String> {
        let text = format!(
            "==PROF== Connected\n\"ID\",\"ProfiledKernel Name\",\"gpu__time_duration.sum\",\
             \"sm__throughput.avg.pct_of_peak_sustained_elapsed\"\n\"\",\"\",\"{unit}\",\"%\"\n\
             \"0\",\"k(int, float)\",\"{duration}\",\"{share}\"\n==PROF== Disconnected\n"
        );
        Ok(launches(&text)?.remove(0).figures.into_values().collect())
    }

    #[test]
    fn every_locale_and_unit_gives_the_same_figures() {
        for (unit, duration, share) in [
            ("ns", "1024000", "30.25"),
            ("nsecond", "1,024,000", "30.25"),
            ("ns", "10,24,000", "30.25"),
            ("ns", "1.024.000", "30,25"),
            ("ns", "1\u{202f}024\u{202f}000", "30,25"),
            ("ns", "1’024’000", "30.25"),
            ("us", "1,024", "30.25"),
            ("usecond", "1.024", "30,25"),
            ("us", "1.024,00", "30,25"),
            ("ms", "1.024", "30.250"),
            ("msecond", "1,024", "30,25"),
        ] {
            assert_eq!(read(unit, duration, share), Ok(vec![1_024_000.0, 30.25]), "{duration} {unit}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named_and_what_was_not_counted_is_absent() {
        assert!(read("us", "1,024", "30").unwrap_err().contains("thousands or for decimals"));
        assert!(read("us", "1,5", "30.25").unwrap_err().contains("another decimal mark"));
        assert!(read("fortnight", "1", "30").unwrap_err().contains("\"fortnight\""));
        assert!(read("us", "fast", "30").unwrap_err().contains("not a number"));
        assert_eq!(read("us", "2", "(!) n/a"), Ok(vec![2000.0]));
        assert_eq!(launches("==WARNING== No kernels were profiled.\n"), Ok(Vec::new()));
    }
}
